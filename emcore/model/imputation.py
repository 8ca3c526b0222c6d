"""Impute missing values, and predict the outcome, by their conditional expectation under a fitted mixture."""

from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.typing import BoolArray, FloatArray
from emcore.engine.e_step import EStepParameters
from emcore.parsing import normalize_label
from emcore.parsing.dates import format_as_numbers
from emcore.preprocessing.encoder import TableEncoder
from emcore.preprocessing.features import CategoricalFeature


def impute_frame(encoder: TableEncoder, e_step: EStepParameters, frame: pd.DataFrame, as_of: date) -> pd.DataFrame:
    """Fill missing values with their conditional mean on the transformed scale, or with the most probable level."""
    frame = encoder.add_missing_outcome(frame)
    values = encoder.parse_values(frame, as_of)
    expected_values = _compute_expected_values(encoder, e_step, frame, values, as_of)
    result = frame.copy()
    for name, header in encoder.resolve_headers(frame).items():
        missing_mask = values[name].isna().to_numpy()
        if not missing_mask.any():
            continue
        column = frame[header]
        expected = expected_values[name][missing_mask]
        kind = "number" if encoder.is_age_column(name, column) else encoder.kinds[name]
        if kind == "category":
            fill_values = _restore_levels(expected, column, values[name])
        elif kind == "date":
            fill_values = _restore_dates(expected, column[~missing_mask], as_of)
        else:
            fill_values = pd.Series(pd.to_timedelta(expected, unit="D") if column.dtype.kind == "m" else expected)
        result[header] = _fill_column(column, missing_mask, fill_values)
    return result


def compute_expected_outcome(
    encoder: TableEncoder, e_step: EStepParameters, frame: pd.DataFrame, as_of: date
) -> FloatArray:
    """Return the conditional mean of the outcome given the predictors, (n_rows,)."""
    outcome = encoder.numeric_features[encoder.outcome_index]
    predictors = encoder.add_missing_outcome(frame).copy(deep=False)
    predictors[encoder.resolve_headers(predictors)[outcome.column]] = np.nan
    dataset = encoder.encode_frame(predictors, as_of, weighted=False)
    imputed = dataset.score_rows(e_step, with_responsibilities=False, with_imputed=True).imputed
    return outcome.unscale_values(imputed[:, encoder.outcome_index])


def _compute_expected_values(
    encoder: TableEncoder, e_step: EStepParameters, frame: pd.DataFrame, values: pd.DataFrame, as_of: date
) -> dict[str, NDArray[Any]]:
    """Return the expected value, in original units, of every fitted column in every row."""
    _, resp, imputed = encoder.encode_frame(frame, as_of, weighted=False).score_rows(e_step, with_imputed=True)
    scaled = imputed.T
    if encoder.pca:
        scaled = encoder.scale_values(values)
        scaled[encoder.pca_indices] = encoder.pca.impute_missing(scaled[encoder.pca_indices])
        scaled[np.delete(np.arange(len(scaled)), encoder.pca_indices)] = imputed.T[len(encoder.pca.axes) :]
    expected = {
        feature.column: feature.unscale_values(scaled[index]) for index, feature in enumerate(encoder.numeric_features)
    }
    probabilities = np.split(resp @ e_step.parameters.level_probabilities, encoder.level_counts.cumsum(), axis=1)
    for feature, level_probabilities in zip(encoder.categorical_features, probabilities, strict=False):
        expected[feature.column] = _compute_expected_level(feature, level_probabilities, expected.get(feature.column))
    return expected


def _compute_expected_level(
    feature: CategoricalFeature, level_probabilities: FloatArray, continuous_means: FloatArray | None
) -> NDArray[Any]:
    """Return the most probable label, or the mean over the point masses and the column's continuous part, if any."""
    padded = np.column_stack([level_probabilities, np.zeros(len(level_probabilities))])
    probabilities = padded[:, feature.level_indices]
    listed_probabilities = probabilities[:, :-1]
    other_probabilities = probabilities[:, -1]
    if feature.labels:
        return np.asarray(np.array(feature.labels, dtype=object)[listed_probabilities.argmax(axis=1)])
    point_mass_sums = listed_probabilities @ np.array(feature.point_masses)
    if continuous_means is None:
        return np.asarray(point_mass_sums / listed_probabilities.sum(axis=1))
    return np.asarray(point_mass_sums + other_probabilities * continuous_means)


def _restore_levels(labels: NDArray[Any], column: pd.Series, parsed_column: pd.Series) -> pd.Series:
    """Return `labels` as the raw values that `column` uses for them."""
    first_mask = ~parsed_column.duplicated().to_numpy() & parsed_column.notna().to_numpy()
    raw_values = dict(zip(map(normalize_label, parsed_column[first_mask]), column[first_mask], strict=True))
    return pd.Series([raw_values.get(normalize_label(label), label) for label in labels])


def _restore_dates(ages: FloatArray, observed: pd.Series, as_of: date) -> pd.Series:
    """Return `ages`, in days, as dates in the numeric format or time zone of the `observed` raw values."""
    dates = pd.Series(pd.Timestamp(as_of) - pd.to_timedelta(ages.round(), unit="D"))
    numbers = pd.to_numeric(observed.astype(str), errors="coerce")
    if len(numbers) and numbers.notna().all():
        return format_as_numbers(dates, numbers.iloc[0])
    return dates.dt.tz_localize(getattr(observed.dtype, "tz", None), ambiguous="NaT", nonexistent="shift_forward")


def _fill_column(column: pd.Series, missing_mask: BoolArray, fill_values: pd.Series) -> pd.Series:
    """Return `column` with `fill_values` at `missing_mask`. Its dtype is kept if that can represent them."""
    merged = column.astype(object)
    merged[missing_mask] = fill_values.to_numpy(object)
    with suppress(TypeError, ValueError):
        converted = merged.astype(column.dtype)
        if column.dtype.kind in "fMm" or (converted.astype(object) == merged).all():
            return converted
    return merged.infer_objects()
