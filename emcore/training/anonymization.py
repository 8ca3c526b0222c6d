"""Remove individuals' values from a stored model whose `is_anonymized` is false."""

import numpy as np
import pandas as pd

from emcore.base.disclosure import is_shared, round_statistics
from emcore.base.options import Condition
from emcore.base.typing import FloatArray
from emcore.inspection.reference_quantiles import compute_reference_quantiles
from emcore.model.fitted_model import FittedModel
from emcore.preprocessing.features import LOG1P, LogTransform, NumericFeature, UniformToGaussianTransform

DISTANCE_SIGNIFICANT_DIGITS = 3


def anonymize_model(model: FittedModel, values: pd.DataFrame) -> FittedModel:
    """Return a copy of `model` to start a refit from. `values` is a sample of the fitted columns, in original units.

    Its parameters move by about the spacing of the rows, so its scores are close to the original's but not equal.
    """
    encoder = model.encoder
    numeric_names = [name for name, kind in encoder.kinds.items() if kind != "category"]
    sorted_columns = {name: np.sort(values[name].dropna().to_numpy(float)) for name in numeric_names}
    features = tuple(
        _round_parameters(feature, sorted_columns[feature.column]) if feature.column in sorted_columns else feature
        for feature in encoder.numeric_features
    )
    thresholds = {
        anchor_name: {name: _shift_threshold(threshold, sorted_columns[name]) for name, threshold in by_column.items()}
        for anchor_name, by_column in encoder.supervision.thresholds.items()
    }
    encoder = encoder.replace(numeric_features=features).with_supervision(thresholds=thresholds)
    return model.replace(encoder=encoder, reference_quantiles=compute_reference_quantiles(values), is_anonymized=True)


def _round_parameters(feature: NumericFeature, sorted_values: FloatArray) -> NumericFeature:
    transform = feature.transform
    if isinstance(transform, LogTransform) and transform != LOG1P:
        origin = float(round_statistics(transform.origin, sorted_values))
        transform = LogTransform(origin=origin, offset=_round_distance(transform.offset))
    elif isinstance(transform, UniformToGaussianTransform):
        half_range = transform.radius - feature.resolution / 2
        low, high = round_statistics([transform.midpoint - half_range, transform.midpoint + half_range], sorted_values)
        transform = UniformToGaussianTransform(midpoint=(low + high) / 2, radius=(high - low + feature.resolution) / 2)
    median = round_statistics(feature.unscale_values(np.zeros(1)), sorted_values)
    center = float(transform.forward(median)[0])
    scale = _round_distance(feature.scale)
    return feature.replace(transform=transform, center=center, scale=scale)


def _round_distance(distance: float) -> float:
    """Round a distance between two quantiles, because if one of them is 0 it discloses the other."""
    return float(f"{distance:.{DISTANCE_SIGNIFICANT_DIGITS}g}")


def _shift_threshold(threshold: Condition, sorted_values: FloatArray) -> Condition:
    """Move a bound that equals an individual's value halfway to the next excluded value, which keeps the members."""
    bounds = {}
    for field, sign in (("min", 1), ("max", -1)):
        bound = getattr(threshold, field)
        if bound is not None and bound in sorted_values and not is_shared(np.array(bound), sorted_values):
            excluded = sorted_values[sign * sorted_values < sign * bound]
            if len(excluded):
                bounds[field] = float(bound + excluded[abs(excluded - bound).argmin()]) / 2
    return threshold.model_copy(update=bounds)
