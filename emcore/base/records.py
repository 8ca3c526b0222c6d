"""Stored records that can be imported without NumPy or the engine."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from emcore.base.options import ColumnModel


class ImmutableRecord(BaseModel):
    """A record that is changed only by copying, and rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def replace(self, **changes: Any) -> Self:
        """Return a copy with new values for the named fields. Raise TypeError if a name is not a field."""
        if unknown_names := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown_names))}.")
        return self.model_copy(update=changes)


class StrictRecord(ImmutableRecord):
    """An immutable record that also rejects non-finite numbers."""

    model_config = ConfigDict(allow_inf_nan=False)


class ColumnDecision(StrictRecord):
    """The model selected for one column, with the reason that users read."""

    column: str
    model: ColumnModel
    reason: str
