"""A measured change of the input, and the gate that it fails."""

from dataclasses import dataclass

from tasks.storage.run_record import Gate

EXPECTATION_TYPE = "expect_column_values_to_be_between"
"""The `expectation` of these gates in run.json: the Great Expectations name of a check against a limit."""


@dataclass(frozen=True)
class Measure:
    """The gate `name` fails, with `message`, if `value` is above `limit`."""

    name: str
    value: float
    limit: float
    message: str
    column: str | None = None
    examples: tuple[str, ...] = ()

    @property
    def exceeds_limit(self) -> bool:
        return self.value > self.limit

    def to_gate(self) -> Gate:
        """Return the failed gate, which `accept_change` can waive."""
        return Gate(
            name=self.name,
            column=self.column,
            message=self.message,
            expectation=EXPECTATION_TYPE,
            examples=self.examples,
            waivable=True,
        )
