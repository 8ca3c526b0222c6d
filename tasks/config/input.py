"""The settings for the location and the layout of the input."""

import codecs
import datetime
import os
import re
from typing import Any, Literal, Self

from pydantic import ByteSize, ConfigDict, Field, field_validator, model_validator

from emcore.base.options import Condition, ParseOptions
from tasks.config.gates import parse_duration
from tasks.infrastructure.urls import is_database_url, normalize_location, validate_location

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
MAX_HEADER_ROWS = 5
MAX_TOPICS = 50

MIN_MEMORY_BYTES = 10**6
"""A smaller `memory` is assumed to be a number whose unit was omitted."""

MEMORY_BUDGET_DIVISOR = 8


class InputSettings(ParseOptions):
    """Where the input is, which columns have a special role, and how files are parsed."""

    model_config = ConfigDict(hide_input_in_errors=True)  # a rejected URL may contain a password

    input: str | None = Field(None, description="A file, directory, glob or URL. It may contain {as_of}.")
    query: str | None = Field(None, description="The SQL query, if `input` is a database. It may contain {as_of}.")
    id: str | None = Field(None, description="The column that identifies a customer.")
    as_of: datetime.date | None = Field(None, description="The reference date of the run.")
    filter: dict[str, Condition] = Field({}, description="The conditions that a row must satisfy, by column name.")
    join: str | None = Field(None, description="A customer table to left-join by `id`. It may contain {as_of}.")

    date: str | None = Field(None, description="The date column of an order log.")
    amount: str | None = Field(
        None, description="The amount column of an order log, or the unit price column if `quantity` is set."
    )
    quantity: str | None = Field(None, description="The quantity column of an order log. It multiplies `amount`.")
    order: str | None = Field(None, description="The order number column of an order log, if its rows are order lines.")
    amount_per: Literal["line", "order"] | None = Field(
        None, description="Whether `amount` is that of one line, or the order total, repeated on each of its lines."
    )
    window: str = Field("365d", description="The trailing period that the fitted features of an order log describe.")
    product: str | None = Field(None, description="The product or category column of an order log, for topic features.")
    topic_count: int | None = Field(
        None, ge=2, le=MAX_TOPICS, description="The number of product topics. By default, it is selected."
    )
    forecast: str | None = Field(None, description="The horizon of the forecast, such as 90d.")

    sheet: str | None = Field(None, description="The sheet of a workbook, by name or by 1-based number.")
    encoding: str | None = Field(None, description="The encoding of a text file, such as cp1251.")
    delimiter: str | None = Field(
        None, description='The field delimiter of a text file: one character, "tab" or "space".'
    )
    skip_rows: int | None = Field(None, ge=0, description="The number of non-empty rows above the header.")
    header: int | None = Field(
        None, ge=0, le=MAX_HEADER_ROWS, description="The number of header rows, or 0 if there is none."
    )

    memory: ByteSize = Field(ByteSize(2 * 10**9), description="The memory limit, such as 8GB.")

    @field_validator("input", "join", mode="before")
    @classmethod
    def _validate_input(cls, location: Any) -> Any:
        if isinstance(location, str | os.PathLike):
            return validate_location(normalize_location(os.fspath(location)))
        return location

    @field_validator("window", "forecast", mode="before")
    @classmethod
    def _validate_period(cls, period: Any) -> Any:
        if period is not None and not re.fullmatch(r"[1-9]\d{0,3} ?[dw]", str(period)):
            raise ValueError(f'"{period}" is not a period. Specify whole days or weeks, such as 90d or 4w.')
        return period

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f'Unknown encoding "{name}". Specify one such as utf-8, utf-16 or cp1252.') from None
        return name and codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, value: str | None) -> str | None:
        delimiter = value and DELIMITER_NAMES.get(value.lower(), value)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError('The delimiter must be one character, "tab" or "space".')
        return delimiter

    @field_validator("memory")
    @classmethod
    def _validate_memory(cls, memory: ByteSize) -> ByteSize:
        if memory < MIN_MEMORY_BYTES:
            raise ValueError("Specify the size with its unit, such as 8GB.")
        return memory

    @model_validator(mode="after")
    def _validate_order_log(self) -> Self:
        missing_flags = [f"--{name}" for name in ("id", "date", "amount") if not getattr(self, name)]
        if missing_flags and (self.date or self.amount or self.quantity or self.order or self.product):
            raise ValueError(f"An order log requires --id, --date and --amount. Add {' and '.join(missing_flags)}.")
        if self.topic_count and not self.product:
            raise ValueError("`topic_count` requires --product.")
        return self

    @model_validator(mode="after")
    def _validate_amount_per(self) -> Self:
        if self.amount_per == "order" and (self.quantity or not self.order):
            raise ValueError("`amount_per: order` requires --order, and cannot be combined with --quantity.")
        return self

    @model_validator(mode="after")
    def _validate_join(self) -> Self:
        if self.join and is_database_url(self.join):
            raise ValueError("--join must be a file, directory, glob or URL. In a database, join in --query instead.")
        return self

    @property
    def referenced_columns(self) -> tuple[str, ...]:
        """The columns that the settings of later steps name. An order log supplies an additional column only if so."""
        return ()

    def is_category_column(self, name: str) -> bool:
        """Return whether the settings of later steps declare column `name` a category."""
        return False

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that `id`, `date`, `amount`, `quantity`, `order` and `product` name."""
        return tuple(
            name for name in (self.id, self.date, self.amount, self.quantity, self.order, self.product) if name
        )

    @property
    def window_days(self) -> int:
        """The length of `window`."""
        return parse_duration(self.window).days

    @property
    def forecast_days(self) -> int:
        """The horizon of the forecast, or 0 without one."""
        return parse_duration(self.forecast).days if self.forecast else 0

    @property
    def memory_budget_bytes(self) -> int:
        """The budget for one in-memory copy of the rows.

        `memory` must cover two such copies, the libraries, the samples and the batches in progress.
        """
        return self.memory // MEMORY_BUDGET_DIVISOR
