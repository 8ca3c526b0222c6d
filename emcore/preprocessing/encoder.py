"""The encoder for a whole table."""

from collections.abc import Container, Iterator
from datetime import date
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from emcore.base.exceptions import InputError, require_columns
from emcore.base.options import ModelOptions, ParseOptions
from emcore.base.records import ColumnDecision, StrictRecord
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.constraints import RegressionConstraint
from emcore.engine.covariance import STRUCTURES
from emcore.engine.dataset import Dataset
from emcore.engine.family import DataSchema, MixtureFamily
from emcore.engine.kernels.missing_values import LOG_2PI
from emcore.parsing import find_column, match_levels, parse_dates, parse_labels, parse_numbers
from emcore.parsing.arrow_stream import read_arrow_stream
from emcore.parsing.dates import MIN_SERIAL
from emcore.preprocessing.features import CategoricalFeature, Column, NumericFeature
from emcore.preprocessing.pca import PcaProjection
from emcore.preprocessing.supervision import Supervision, get_optional_column

ColumnKind = Literal["number", "category", "date"]

PRIOR_ROWS = 1.0
BLOCK_ROWS = 16_384
"""Rows to score are encoded this many at a time, so that the intermediate arrays fit in the CPU cache."""
MAX_AGE_DAYS = 1e6
"""Only a model with `age_columns=None` uses it, to distinguish ages from dates such as 20240131."""


class TableEncoder(StrictRecord):
    """A fitted mapping from a raw table to the engine's dataset. `fit_encoder` creates it, and model.json stores it.

    Encoding has two stages. Parsing returns each fitted column in its original units. The numeric and categorical
    features then convert those values to scaled numbers and level codes.
    """

    parse_options: ParseOptions
    kinds: dict[str, ColumnKind]
    decisions: tuple[ColumnDecision, ...]
    numeric_features: tuple[NumericFeature, ...]
    categorical_features: tuple[CategoricalFeature, ...]
    pca: PcaProjection | None = None  # of the numbers that have no point mass
    noise_scales: tuple[float, ...] = ()  # for each encoded number
    supervision: Supervision = Supervision()
    outcome: str | None = None  # a fitted column that rows to score may lack
    shared_indices: tuple[int, ...] = ()  # the numbers that have one distribution for all components
    # The date columns whose input is already an age in days. None in models saved before this field existed.
    age_columns: tuple[str, ...] | None = None

    @property
    def pca_components(self) -> int | None:
        return len(self.pca.axes) if self.pca else None

    @property
    def has_rounding(self) -> bool:
        return any(feature.min_variance for feature in self.numeric_features)

    @cached_property
    def pca_indices(self) -> list[int]:
        """The indices of the PCA inputs. A feature with a point mass is omitted, as it is mostly missing."""
        return [index for index, feature in enumerate(self.numeric_features) if not feature.point_masses]

    @property
    def outcome_index(self) -> int:
        if not self.outcome:
            raise InputError("This model has no regressions. Fit it with an `outcome`.")
        return [feature.column for feature in self.numeric_features].index(self.outcome)

    @property
    def level_counts(self) -> IntArray:
        return np.array([len(feature.level_shares) for feature in self.categorical_features], np.int64)

    @property
    def level_shares(self) -> FloatArray:
        return np.array([share for feature in self.categorical_features for share in feature.level_shares])

    def with_supervision(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied to the fields of `supervision`."""
        return self.replace(supervision=self.supervision.replace(**changes))

    def adapt_to_values(self) -> Self:
        """Return an encoder whose input is the output of `parse_values`."""
        date_columns = tuple(name for name, kind in self.kinds.items() if kind == "date")
        return self.replace(age_columns=date_columns) if date_columns else self

    def build_family(self, covariance_type: str, options: ModelOptions) -> MixtureFamily:
        """Return the mixture family for datasets from this encoder, without component constraints."""
        schema = DataSchema(len(self.noise_scales), self.has_rounding, self.level_counts, self.level_shares)
        regression = RegressionConstraint(self.outcome_index, np.array(self.shared_indices)) if self.outcome else None
        return MixtureFamily(schema, STRUCTURES[covariance_type], has_noise=options.noise, regression=regression)

    def parse_values(self, frame: pd.DataFrame, as_of: date) -> pd.DataFrame:
        """Parse the fitted columns of a raw table.

        Parameters
        ----------
        frame : DataFrame
        as_of : date
            The date at which dates are converted to ages in days.

        Returns
        -------
        DataFrame of shape (n, len(kinds))
            The values in their original units. To score them, use `adapt_to_values`.
        """
        frame = to_frame(frame)
        return pd.DataFrame(self._parse_columns(frame, as_of), index=frame.index, copy=False)

    def add_missing_outcome(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return `frame` with an empty outcome column, if the model has an outcome and `frame` lacks it."""
        if self.outcome and get_optional_column(frame, self.outcome) is None:
            frame = frame.copy(deep=False)
            frame[self.outcome] = np.nan
        return frame

    def resolve_headers(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return the header in `frame` of each fitted column. Raise InputError if one is absent or duplicated."""
        header_by_name = {str(header): header for header in frame.columns}
        if len(header_by_name) < frame.shape[1]:
            reject_duplicate_headers(frame, self.kinds)
        matches = {name: name if name in header_by_name else find_column(name, header_by_name) for name in self.kinds}
        require_columns((name for name, match in matches.items() if match is None), header_by_name)
        return {name: header_by_name[match] for name, match in matches.items() if match is not None}

    def parse_column(self, name: str, column: pd.Series, as_of: date) -> Column:
        """Return the input for the fitted column `name` in its original units, with levels in fitted spelling."""
        if self.kinds[name] == "category":
            return self.parse_discrete_column(name, column)
        kind = "number" if self.is_age_column(name, column) else self.kinds[name]
        return parse_as_kind(column, kind, self.parse_options, as_of)

    def parse_discrete_column(self, name: str, column: pd.Series) -> Column:
        """Return `parse_column` for a category or a number, neither of which depends on the date."""
        if self.kinds[name] != "category":
            return parse_numbers(column, self.parse_options)
        return match_levels(column, self.get_levels(name), self.parse_options, self.has_pooled_levels(name))

    def get_levels(self, name: str) -> tuple[str, ...]:
        """Return the levels of column `name` that the model stores. Pooled rare levels are not stored."""
        return next((feature.labels for feature in self.categorical_features if feature.column == name), ())

    def has_pooled_levels(self, name: str) -> bool:
        return any(feature.column == name and feature.pooled_share > 0 for feature in self.categorical_features)

    def is_age_column(self, name: str, column: pd.Series) -> bool:
        """Return whether `column`, the input for the fitted column `name`, has ages in days in place of dates."""
        if self.age_columns is not None:
            return name in self.age_columns
        if self.kinds[name] != "date" or column.dtype.kind != "f" or (column.abs() >= MAX_AGE_DAYS).any():
            return False
        # An older model may have been fitted on float serials as if they were ages, and must keep parsing them as ages.
        # A median below every serial rules that out.
        feature = next(feature for feature in self.numeric_features if feature.column == name)
        return not feature.unscale_values(np.zeros(1))[0] < MIN_SERIAL <= column.astype(float).min()

    def compute_coordinates(self, frame: pd.DataFrame, as_of: date) -> pd.DataFrame:
        """Return the numbers and dates of a result of `parse_values`, transformed and scaled, before PCA."""
        values = self.adapt_to_values().parse_values(frame, as_of)
        features = {feature.column: feature for feature in self.numeric_features}
        columns = {}
        for name in (name for name, kind in self.kinds.items() if kind != "category"):
            feature = features.get(name) or self._build_point_mass_scaler(name)
            columns[name] = feature.scale_values(values[name].to_numpy())
        return pd.DataFrame(columns, index=frame.index)

    def scale_values(self, values: pd.DataFrame) -> FloatArray:
        """Return the encoded numbers of a result of `parse_values`, before PCA, with shape (numeric features, n)."""
        scaled = np.empty((len(self.numeric_features), len(values)))
        for index, feature in enumerate(self.numeric_features):
            scaled[index] = feature.encode(feature.extract_values(values[feature.column].values))
        return scaled

    def encode_frame(self, frame: pd.DataFrame, as_of: date, weighted: bool = True) -> Dataset:
        """Encode a raw table with its constraint codes.

        Parameters
        ----------
        frame : DataFrame
        as_of : date
            The date at which dates are converted to ages in days.
        weighted : bool
            Whether to apply the row weights.

        Returns
        -------
        Dataset
            Valid only for a family with this encoder's component constraints.
        """
        columns = self._parse_columns(frame, as_of)
        weights = self.supervision.compute_weights(frame, self.parse_options) if weighted else None
        return self._build_dataset(columns, weights, self._compute_constraint_codes(frame, columns))

    def encode_blocks(self, frame: pd.DataFrame, as_of: date) -> Iterator[Dataset]:
        """Yield the unweighted result of `encode_frame` in consecutive blocks. There is at least one block."""
        columns = self._parse_columns(frame, as_of)
        constraint_codes = self._compute_constraint_codes(frame, columns)
        for start in range(0, max(len(frame), 1), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            yield self._build_dataset(
                {name: column[block] for name, column in columns.items()}, None, constraint_codes[:, block]
            )

    def encode_values(self, values: pd.DataFrame, weights: FloatArray | None = None) -> Dataset:
        """Encode a result of `parse_values` without constraint codes, for a family without component constraints."""
        columns = {name: column.values for name, column in values.items()}
        return self._build_dataset(columns, weights, np.empty((0, len(values)), np.int64))

    def _parse_columns(self, frame: pd.DataFrame, as_of: date) -> dict[str, Column]:
        frame = self.add_missing_outcome(frame)
        return {
            name: self.parse_column(name, frame[header], as_of) for name, header in self.resolve_headers(frame).items()
        }

    def _compute_constraint_codes(self, frame: pd.DataFrame, columns: dict[str, Column]) -> IntArray:
        if not self.supervision.anchor_names:
            return np.empty((0, len(frame)), np.int64)
        return self.supervision.compute_constraint_codes(frame, pd.DataFrame(columns, copy=False), self.parse_options)

    def _build_dataset(
        self, columns: dict[str, Column], weights: FloatArray | None, constraint_codes: IntArray
    ) -> Dataset:
        numbers, rounding_variances = np.empty((2, len(self.numeric_features), constraint_codes.shape[1]))
        for index, feature in enumerate(self.numeric_features):
            values = feature.extract_values(columns[feature.column])
            numbers[index] = feature.encode(values)
            rounding_variances[index] = feature.compute_rounding_variance(values)
        if self.pca:
            scores, score_variances = self.pca.project(numbers[self.pca_indices], rounding_variances[self.pca_indices])
            numbers = np.vstack([scores, np.delete(numbers, self.pca_indices, axis=0)])
            rounding_variances = np.vstack([score_variances, np.delete(rounding_variances, self.pca_indices, axis=0)])
        rounding_variances[np.isnan(numbers)] = 0.0

        level_codes = self._encode_levels(columns, constraint_codes.shape[1])
        noise_log_density = self._compute_noise_log_density(numbers, level_codes)
        level_codes = np.vstack(
            [level_codes, np.where(constraint_codes < 0, -1, self.level_counts.sum() + constraint_codes)]
        )
        return Dataset.from_arrays(
            numbers,
            rounding_variances=rounding_variances if self.has_rounding else None,
            level_codes=level_codes,
            weights=weights,
            noise_log_density=noise_log_density,
        )

    def _encode_levels(self, columns: dict[str, Column], row_count: int) -> IntArray:
        """Return indices into `level_shares` of shape (categorical features, n), with -1 for missing."""
        level_codes = np.empty((len(self.categorical_features), row_count), np.int64)
        level_offset = 0
        codes_by_column = {
            feature.column: feature.encode(columns[feature.column]) for feature in self.categorical_features
        }
        for index, feature in enumerate(self.categorical_features):
            codes = codes_by_column[feature.column]
            missing_mask = codes < 0
            for flag in feature.exclusive_flags:
                missing_mask |= codes_by_column[flag] == 1
            level_codes[index] = np.where(missing_mask, -1, level_offset + codes)
            level_offset += len(feature.level_shares)
        return level_codes

    def _compute_noise_log_density(self, numbers: FloatArray, level_codes: IntArray) -> FloatArray:
        """Return the noise component's log density: independent columns, with Cauchy tails that cover any typo."""
        noise_log_density: FloatArray = np.log(np.append(self.level_shares, 1.0))[level_codes].sum(axis=0)
        for index, (column, scale) in enumerate(zip(numbers, self.noise_scales, strict=False)):
            if self.outcome and self.numeric_features[index].level is not None:
                # Gaussian, as in the components. Otherwise a row with a rare level would be an outlier.
                negative_log_density = (column * column + LOG_2PI) / 2
            else:
                negative_log_density = np.log((column * column + scale * scale) * (np.pi / scale))
            np.subtract(
                noise_log_density, negative_log_density, out=noise_log_density, where=~np.isnan(negative_log_density)
            )
        return noise_log_density

    def _build_point_mass_scaler(self, name: str) -> NumericFeature:
        """Return a feature that scales a column that consists only of point masses."""
        point_masses = next(
            (feature.point_masses for feature in self.categorical_features if feature.column == name), (0.0,)
        )
        return NumericFeature(
            column=name, center=float(np.median(point_masses)), scale=float(np.ptp(point_masses)) / 2 or 1.0
        )


def get_prior_strength(options: ModelOptions) -> float:
    """Return the weight of the covariance prior, in rows."""
    return PRIOR_ROWS if options.prior else 0.0


def to_frame(rows: Any) -> pd.DataFrame:
    """Return an array, a list of records or an Arrow stream as a DataFrame, without sparse or period columns."""
    if hasattr(rows, "__arrow_c_stream__") and not isinstance(rows, pd.DataFrame | pd.Series):
        rows = read_arrow_stream(rows)
    frame = pd.DataFrame(rows)
    for index, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.SparseDtype):
            frame.isetitem(index, frame.iloc[:, index].sparse.to_dense())
        elif isinstance(dtype, pd.PeriodDtype):
            frame.isetitem(index, frame.iloc[:, index].dt.to_timestamp())
    return frame


def parse_as_kind(column: pd.Series, kind: ColumnKind, parse_options: ParseOptions, as_of: date) -> Column:
    """Return `column` as labels, numbers, or ages in days at `as_of`."""
    if kind == "category":
        return parse_labels(column, parse_options)
    if kind == "number":
        return parse_numbers(column, parse_options)
    days = parse_dates(column, parse_options).to_numpy().astype("datetime64[D]")
    ages: FloatArray = (np.datetime64(as_of, "D") - days) / np.timedelta64(1, "D")
    return ages


def reject_duplicate_headers(frame: pd.DataFrame, used_names: Container[str]) -> None:
    """Raise InputError if one of `used_names` is the header of several columns."""
    names = frame.columns.map(str)
    duplicate_names = [name for name in names[names.duplicated()] if name in used_names]
    if duplicate_names:
        raise InputError(f'Two columns are called "{duplicate_names[0]}". Rename one of them.')
