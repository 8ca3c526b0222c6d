"""The encoding of one column. These records are stored in model.json."""

import math
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from emcore.base.records import StrictRecord
from emcore.base.typing import FloatArray, IntArray
from emcore.parsing import normalize_label

Column: TypeAlias = FloatArray | pd.Categorical
"""A fitted column in its original units."""

MAX_SCALED_VALUE = 1e6
"""Scaled values are clipped to this magnitude, so that the square of a typo cannot overflow."""

_MAX_ANGLE = 1.45
"""The angle, in radians, to which UniformToGaussianTransform maps the upper bound. Its slope is infinite at pi / 2."""
_MAX_TRANSFORMED = float(np.arcsinh(np.tan(_MAX_ANGLE)))


class IdentityTransform(StrictRecord):
    """A transform that returns its input."""

    kind: Literal["none"] = "none"

    @property
    def max_slope(self) -> float:
        return 1.0

    def forward(self, values: FloatArray) -> FloatArray:
        return values

    def backward(self, transformed: FloatArray) -> FloatArray:
        return transformed


class LogTransform(StrictRecord):
    """log(1 + (x - origin) / offset), mirrored at the origin so that it is defined for any later value.

    The origin is the column's lower bound, or its upper bound if the long tail is on the left.
    """

    kind: Literal["log"] = "log"
    origin: float
    offset: float

    @property
    def max_slope(self) -> float:
        return 1 / self.offset

    def forward(self, values: FloatArray) -> FloatArray:
        normalized = (values - self.origin) / self.offset
        return np.copysign(np.log1p(abs(normalized)), normalized)

    def backward(self, transformed: FloatArray) -> FloatArray:
        return self.origin + self.offset * np.copysign(np.expm1(abs(transformed)), transformed)


LOG1P = LogTransform(origin=0, offset=1)


class UniformToGaussianTransform(StrictRecord):
    """A transform that makes a uniform column approximately Gaussian. It is linear beyond the column's bounds."""

    kind: Literal["stretch"] = "stretch"
    midpoint: float
    radius: float

    @property
    def max_slope(self) -> float:
        return _MAX_ANGLE / math.cos(_MAX_ANGLE) / self.radius

    def forward(self, values: FloatArray) -> FloatArray:
        normalized = (values - self.midpoint) / self.radius
        clipped = normalized.clip(-1, 1)
        return np.asarray(np.arcsinh(np.tan(_MAX_ANGLE * clipped)) + (normalized - clipped) * _MAX_ANGLE)

    def backward(self, transformed: FloatArray) -> FloatArray:
        clipped = transformed.clip(-_MAX_TRANSFORMED, _MAX_TRANSFORMED)
        return np.asarray(
            self.midpoint + self.radius * (np.arctan(np.sinh(clipped)) + transformed - clipped) / _MAX_ANGLE
        )


Transform = IdentityTransform | LogTransform | UniformToGaussianTransform


class NumericFeature(StrictRecord):
    """The part of a column that is Gaussian within each component. A value at a point mass counts as missing here."""

    column: str
    level: str | None = None  # makes this the indicator of one level of a category
    point_masses: tuple[float, ...] = ()
    resolution: float = 0.0  # the rounding step of the values
    transform: Transform = IdentityTransform()
    center: float = 0.0
    scale: float = 1.0
    min_variance: float = 0.0  # the minimum rounding variance, after scaling

    def extract_values(self, column: Column) -> FloatArray:
        """Return `column` as floats: a numeric column itself, or the 0/1 indicator of `level`."""
        if isinstance(column, np.ndarray):
            return column
        level_mask = [
            normalize_label(label) == normalize_label(str(self.level)) for label in column.categories.tolist()
        ]
        return np.asarray(np.append(level_mask, np.nan)[column.codes])

    def scale_values(self, values: FloatArray) -> FloatArray:
        """Return `values` after the transform, centering and scaling."""
        return ((self.transform.forward(values) - self.center) / self.scale).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)

    def unscale_values(self, transformed: FloatArray) -> FloatArray:
        """Invert `scale_values`."""
        return self.transform.backward(transformed * self.scale + self.center)

    def encode(self, values: FloatArray) -> FloatArray:
        """Return the scaled values, with NaN at point masses."""
        scaled = self.scale_values(values)
        if not self.point_masses:
            return scaled
        return np.where(find_point_mass_indices(values, self.point_masses) < len(self.point_masses), np.nan, scaled)

    def compute_rounding_variance(self, values: FloatArray) -> FloatArray | float:
        """Return the variance of each value's rounding interval, after the transform and scaling."""
        max_variance = (self.resolution * self.transform.max_slope / self.scale) ** 2 / 12
        if max_variance <= self.min_variance or self.transform.kind == "none":
            return max(max_variance, self.min_variance)
        width = self.transform.forward(values + self.resolution / 2) - self.transform.forward(
            values - self.resolution / 2
        )
        return np.maximum((width / self.scale) ** 2 / 12, self.min_variance)


class CategoricalFeature(StrictRecord):
    """The part of a column that is categorical inside each component: its labels, or its point masses."""

    column: str
    labels: tuple[str, ...] = ()
    point_masses: tuple[float, ...] = ()
    # For each label or point mass, and last for all other values: the level index, or -1 to count as missing.
    level_indices: tuple[int, ...]
    level_shares: tuple[float, ...]  # of each level
    exclusive_flags: tuple[str, ...] = ()  # this feature counts as missing in rows where any of these flags is set

    @property
    def other_index(self) -> int:
        """The result of `find_value_indices` for a value that is neither a label nor a point mass."""
        return len(self.labels or self.point_masses)

    @property
    def pooled_share(self) -> float:
        """The fitted share of the level for all other values, or 0 if there is no such level."""
        level_index = self.level_indices[-1]
        return self.level_shares[level_index] if level_index >= 0 else 0.0

    def find_value_indices(self, column: Column) -> IntArray:
        """Return an index into `level_indices` for each value, or -1 if it is missing."""
        if isinstance(column, np.ndarray):
            return np.where(np.isnan(column), -1, find_point_mass_indices(column, self.point_masses))
        index_by_code = [
            self._index_by_key.get(normalize_label(label), len(self.labels)) for label in column.categories.tolist()
        ]
        value_indices: IntArray = np.array([*index_by_code, -1])[column.codes]
        return value_indices

    def encode(self, column: Column) -> IntArray:
        """Return the level index of each value, or -1 if it counts as missing."""
        return np.array([*self.level_indices, -1])[self.find_value_indices(column)]

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        return {normalize_label(label): index for index, label in enumerate(self.labels)}


def find_point_mass_indices(values: FloatArray, point_masses: tuple[float, ...]) -> IntArray:
    """Return each value's index in `point_masses`, or len(point_masses). A value rounded to float32 still matches."""
    indices = np.full(len(values), len(point_masses))
    for index, point_mass in enumerate(point_masses):
        indices[(values == point_mass) | (values == float(np.float32(point_mass)))] = index
    return indices


def remove_point_masses(values: FloatArray, point_masses: tuple[float, ...]) -> FloatArray:
    """Return the `values` that equal none of `point_masses`."""
    remaining_values: FloatArray = values[find_point_mass_indices(values, point_masses) == len(point_masses)]
    return remaining_values
