"""Re-estimation of an encoder for columns that shift between runs, such as a tenure or an age."""

from datetime import date

import numpy as np
import pandas as pd

from emcore.base.typing import FloatArray
from emcore.preprocessing import distributions
from emcore.preprocessing.encoder import TableEncoder
from emcore.preprocessing.features import (
    LOG1P,
    LogTransform,
    NumericFeature,
    Transform,
    UniformToGaussianTransform,
    find_point_mass_indices,
    remove_point_masses,
)

MIN_VALUE_COUNT = 20
MIN_GAP_TO_RADIUS = 0.2
"""The gap that separates two clusters of values, relative to the radius of a UniformToGaussianTransform."""
MIN_CLUSTER_SHARE = 0.05


def update_transforms(encoder: TableEncoder, frame: pd.DataFrame, as_of: date) -> TableEncoder:
    """Return `encoder` with its transform bounds and point masses re-estimated from `frame`.

    Otherwise, values that shift past a transform's bound or away from a point mass would form a spurious component.
    """
    frame = encoder.add_missing_outcome(frame)
    headers = encoder.resolve_headers(frame)
    updated = {}
    for feature in encoder.numeric_features:
        if (
            feature.point_masses
            or isinstance(feature.transform, UniformToGaussianTransform)
            or _is_reflected_log(feature)
        ):
            name = feature.column
            values = np.asarray(encoder.parse_column(name, frame[headers[name]], as_of))
            sorted_values = distributions.sort_numbers(values)
            point_masses = _update_point_masses(feature.point_masses, sorted_values)
            transform = _update_transform(feature, remove_point_masses(sorted_values, point_masses))
            updated[name] = feature.replace(point_masses=point_masses, transform=transform)
    numeric_features = tuple(updated.get(feature.column, feature) for feature in encoder.numeric_features)
    categorical_features = tuple(
        feature.replace(point_masses=updated[feature.column].point_masses) if feature.column in updated else feature
        for feature in encoder.categorical_features
    )
    return encoder.replace(numeric_features=numeric_features, categorical_features=categorical_features)


def _is_reflected_log(feature: NumericFeature) -> bool:
    """Return whether a log's origin is the upper bound. Growth moves values away from a lower bound, harmlessly."""
    return isinstance(feature.transform, LogTransform) and feature.transform != LOG1P and feature.center < 0


def _update_point_masses(point_masses: tuple[float, ...], sorted_values: FloatArray) -> tuple[float, ...]:
    indices = find_point_mass_indices(sorted_values, point_masses)
    row_counts = np.bincount(indices, minlength=len(point_masses) + 1)[:-1]
    if (row_counts >= distributions.MIN_POINT_MASS_SHARE * len(sorted_values)).all():
        return point_masses
    detected_masses = distributions.detect_point_masses(sorted_values)
    return detected_masses if len(detected_masses) == len(point_masses) else point_masses


def _update_transform(feature: NumericFeature, sorted_values: FloatArray) -> Transform:
    """Refit the bounds without the values far beyond them, which are typos or a new cluster."""
    transform = feature.transform
    if isinstance(transform, UniformToGaussianTransform):
        inliers = sorted_values[abs(sorted_values - transform.midpoint) < 2 * transform.radius]
        inliers = _remove_small_clusters(inliers, MIN_GAP_TO_RADIUS * transform.radius + feature.resolution)
        if len(inliers) >= MIN_VALUE_COUNT:
            return distributions.fit_uniform_transform(inliers, feature.resolution)
    elif isinstance(transform, LogTransform) and _is_reflected_log(feature):
        inliers = sorted_values[sorted_values < 2 * transform.origin - feature.unscale_values(np.zeros(1))]
        if len(inliers) >= MIN_VALUE_COUNT:
            _, upper_bound = distributions.estimate_bounds(inliers)
            return LogTransform(origin=max(transform.origin, upper_bound), offset=transform.offset)
    return transform


def _remove_small_clusters(sorted_values: FloatArray, min_gap: float) -> FloatArray:
    """Return `sorted_values` without the small clusters that are more than `min_gap` from all other values."""
    cluster_indices = np.cumsum(np.diff(sorted_values, prepend=sorted_values[:1]) > min_gap)
    cluster_sizes = np.bincount(cluster_indices)[cluster_indices]
    retained_values: FloatArray = sorted_values[cluster_sizes >= MIN_CLUSTER_SHARE * len(sorted_values)]
    return retained_values
