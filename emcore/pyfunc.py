"""The loader module of the MLflow pyfunc flavor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from emcore.base.exceptions import InputError
from emcore.model.fitted_model import FittedModel, load_model
from emcore.preprocessing.encoder import to_frame
from emcore.preprocessing.na_levels import restore_na_levels
from emcore.preprocessing.unknown_values import require_known_values


@dataclass(frozen=True)
class PyfuncModel:
    """A fitted model with the `predict` interface that MLflow calls.

    Attributes
    ----------
    model : FittedModel
    na_levels : mapping of str to list of str
        The result of `find_na_levels` for each column.
    """

    model: FittedModel
    na_levels: Mapping[str, list[str]] = field(default_factory=dict)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Assign each row to a segment.

        Parameters
        ----------
        model_input : DataFrame of shape (n_rows, n_columns)
        params : dict, optional
            `as_of`, as an ISO date, and `accept_change`. See `Segmenter.assign`.

        Returns
        -------
        DataFrame
            The result of `Segmenter.assign`.
        """
        params = params or {}
        as_of = _parse_as_of(params.get("as_of"))
        frame = self.model.encoder.add_missing_outcome(to_frame(model_input)).copy(deep=False)
        headers = self.model.encoder.resolve_headers(frame)
        for name, levels in self.na_levels.items():
            frame[headers[name]] = restore_na_levels(frame[headers[name]], levels)
        if not params.get("accept_change"):
            require_known_values(self.model.encoder, frame)
        return self.model.assign(frame, as_of)


def _parse_as_of(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f'as_of is "{text}", not a date such as 2024-06-30.') from None


def _load_pyfunc(data_path: str, model_config: Mapping[str, Any] | None = None) -> PyfuncModel:
    """Load the model.json at `data_path`. MLflow calls this function by name."""
    return PyfuncModel(load_model(Path(data_path)), (model_config or {}).get("na_levels", {}))
