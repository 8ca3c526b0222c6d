"""The settings that the YAML file, the command-line flags and the Prefect parameters share."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, field_validator

from emcore.base.exceptions import InputError
from emcore.base.options import SETTING_PATH_DEPTHS, LargeFitOptions, ModelOptions, ParseOptions
from emcore.base.validation import format_validation_error
from tasks.config.gates import GateSettings
from tasks.config.input import InputSettings
from tasks.config.report import ReportSettings
from tasks.config.run import RunSettings
from tasks.config.tracking import TrackingSettings
from tasks.config.yaml_file import read_config_file
from tasks.infrastructure.clock import get_max_as_of
from tasks.infrastructure.urls import is_database_url, is_same_file, normalize_location
from tasks.storage.output_formats import check_format

_AS_OF_PLACEHOLDER = re.compile(r"\{as[_-]of(?::(?P<format>[^{}]+))?\}")


class Settings(
    ModelOptions, LargeFitOptions, InputSettings, GateSettings, RunSettings, ReportSettings, TrackingSettings
):
    """All settings, in one flat model. Each base class declares one group, and `docs/settings.md` lists them."""

    @field_validator("to")
    @classmethod
    def _validate_output_format(cls, path: Path | None) -> Path | None:
        """Defined here and not in `RunSettings`, because `tasks.config` must not import `tasks.storage`."""
        if path:
            check_format(path)
        return path

    @property
    def modeled_columns(self) -> tuple[str, ...]:
        """The columns that the settings explicitly include in the model."""
        rule_columns = [name for rule in self.rules.values() for name in rule.columns]
        return (*self.features, *self.columns, *self.log1p, *rule_columns, *filter(None, [self.outcome]))

    @property
    def referenced_columns(self) -> tuple[str, ...]:
        return (*self.modeled_columns, *self.profile, *self.auxiliary_columns, *filter(None, [self.labels, self.value]))

    def is_category_column(self, name: str) -> bool:
        from emcore.parsing import find_column  # deferred, because pandas is slow to import

        return self.columns.get(find_column(name, self.columns) or "") == "category"

    def check_as_of(self) -> None:
        """Reject a future `as_of`. This is not a validator, because a stored run's settings may have such a date."""
        if self.as_of and self.as_of > get_max_as_of():
            today = datetime.date.today()
            raise InputError(f"--as-of {self.as_of} is in the future in every time zone. Today is {today}.")

    def with_default_as_of(self, today: datetime.date) -> Self:
        """Return a copy with `as_of` set to `today`, if it would otherwise default to this machine's date."""
        uses_last_order_date = self.amount and not self.expand_date_placeholders().as_of
        return self if self.as_of or uses_last_order_date else self.model_copy(update={"as_of": today})

    def expand_date_placeholders(self) -> Self:
        """Return a copy with {as_of} or {as_of:%Y/%m/%d} expanded in `input`, `join`, `query` and `to`.

        If there is a placeholder, `as_of` defaults to today.
        """
        as_of = self.as_of or datetime.date.today()

        def format_as_of(placeholder: re.Match[str]) -> str:
            return as_of.strftime(placeholder["format"] or "%Y-%m-%d")

        expanded: dict[str, Any] = {}
        for name in ("input", "join", "query", "to"):
            value = getattr(self, name)
            if isinstance(value, str | Path) and _AS_OF_PLACEHOLDER.search(str(value)):
                expanded[name] = type(value)(_AS_OF_PLACEHOLDER.sub(format_as_of, str(value)))
        return self.model_copy(update=expanded | {"as_of": as_of}) if expanded else self

    def inherit_input_settings(self, stored_settings: Mapping[str, Any]) -> Self:
        """Return a copy in which the input settings that are at their defaults come from `stored_settings`.

        The file layout (sheet, delimiter and so on) is inherited only if both inputs have the same extension.
        """
        if Path(self.input or "").suffix == Path(stored_settings.get("input") or "").suffix:
            names = set(InputSettings.model_fields) - {"input", "query", "as_of", "memory", "forecast"}
        else:
            names = {"id", "date", "amount", "quantity", "order", "product", *ParseOptions.model_fields}
            names |= {"amount_per", "filter", "join"}
        inherited = {name: stored_settings[name] for name in names if name in stored_settings}
        # The model can only score features of the window that it was fitted on.
        window = {"window": stored_settings.get("window", self.window)}
        return self.model_validate(inherited | self.model_dump(exclude_defaults=True) | window)


def load_settings(config: Path | None, overrides: Mapping[str, Any]) -> Settings:
    """Merge the config file with `overrides`, and validate the result.

    Parameters
    ----------
    config : Path or None
        The YAML config file.
    overrides : mapping
        Values that take precedence over the file. None is ignored, and a dict is merged with the file's by key.

    Raises
    ------
    InputError
        If the file cannot be read, or a setting is invalid.
    """
    config = Path(normalize_location(os.fspath(config))) if config else None
    values = read_config_file(config) if config else {}
    if overrides.get("input") and not is_database_url(overrides["input"]):
        values.pop("query", None)  # it belongs to the overridden input
    for name, value in overrides.items():
        if isinstance(value, dict) and isinstance(values.get(name), dict):
            values[name] |= value
        elif value is not None:
            values[name] = value
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(format_validation_error(error, "Setting", SETTING_PATH_DEPTHS)) from None
    if config and (output_path := settings.expand_date_placeholders().to) and is_same_file(output_path, config):
        raise InputError(f"{output_path} is the config file. Specify another --to.")
    return settings
