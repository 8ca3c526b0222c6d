"""The mapping from mixture components to segment ids and names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emcore.base.exceptions import InputError, format_suggestion
from emcore.base.typing import FloatArray


@dataclass(frozen=True)
class SegmentMap:
    """The segment of each component. Several components may share a segment, and the noise component has none.

    Attributes
    ----------
    component_segments : tuple of int, of length n_components
        The segment id of each component.
    names : mapping of int to str
        The name of each segment.
    """

    component_segments: tuple[int, ...]
    names: Mapping[int, str]

    @classmethod
    def with_default_names(cls, component_segments: Sequence[int]) -> Self:
        """Return a map whose segments are named "Segment <id>"."""
        ids = tuple(map(int, component_segments))
        return cls(ids, {segment: f"Segment {segment}" for segment in sorted(set(ids))})

    @property
    def ids(self) -> tuple[int, ...]:
        """The segment ids in ascending order, which is the column order of `predict_proba`."""
        return tuple(sorted(self.names))

    def require_segments(self, segments: Iterable[int]) -> None:
        """Raise InputError if one of `segments` is not a segment id."""
        unknown_ids = [segment for segment in segments if segment not in self.ids]
        if unknown_ids:
            raise InputError(
                f"There is no segment {unknown_ids[0]}. {format_suggestion(str(unknown_ids[0]), self.ids)}"
            )

    def sum_by_segment(self, resp: FloatArray) -> FloatArray:
        """Sum `resp`, (..., n_components), over the components of each segment, to (..., k)."""
        order = np.argsort(self.component_segments, kind="stable")
        sums: FloatArray = resp[..., order]
        if len(order) > len(self.ids):
            sums = np.add.reduceat(sums, np.searchsorted(sorted(self.component_segments), self.ids), axis=-1)
        return sums

    def renumber_segments(self, new_ids: Mapping[int, int]) -> Self:
        """Return a copy with `new_ids`. Segments that get the same id merge, with the name of the lowest old id."""
        names = {new_ids.get(old_id, old_id): self.names[old_id] for old_id in reversed(self.ids)}
        component_segments = tuple(new_ids.get(old_id, old_id) for old_id in self.component_segments)
        return replace(self, component_segments=component_segments, names=dict(sorted(names.items())))

    def drop_component(self, index: int) -> Self:
        """Return a copy without the component at `index`, and without its segment if that has no other component."""
        remaining = self.component_segments[:index] + self.component_segments[index + 1 :]
        names = {segment: name for segment, name in self.names.items() if segment in remaining}
        return replace(self, component_segments=remaining, names=names)

    def rename_segments(self, names: Mapping[int, str]) -> Self:
        """Return a copy in which the segments in `names` are renamed."""
        return replace(self, names={segment: names.get(segment, self.names[segment]) for segment in self.ids})


def resolve_segment_names(
    generated: Mapping[int, str], inherited: Mapping[int, str], configured: Mapping[int, str]
) -> dict[int, str]:
    """Name each segment of `generated`. A `configured` name takes precedence, then one `inherited` from the parent run.

    A name that is already in use gets the segment id as a suffix.
    """
    names: dict[int, str] = {}
    for source in (configured, inherited, generated):
        for segment in generated:
            if segment in source and segment not in names:
                name = source[segment]
                names[segment] = f"{name} ({segment})" if name in names.values() else name
    return names
