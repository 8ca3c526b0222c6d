"""Enforce a rule's bounds on the mean of a segment's members.

The M-step constrains the mean of the model, which moves the members' mean only part of the way. Eligibility
thresholds remove the remaining violation, by excluding the rows that are farthest on the wrong side.
"""

from datetime import date

import numpy as np
import pandas as pd

from emcore.base.options import Condition
from emcore.base.typing import BoolArray, FloatArray
from emcore.inspection.binning import round_thresholds
from emcore.model.fitted_model import FittedModel

SAMPLING_MARGIN_Z_SCORE = 3
"""If the rows are a sample of a larger table, a mean must be this many standard errors inside its bound."""


def tighten_thresholds(model: FittedModel, frame: pd.DataFrame, as_of: date, is_sample: bool) -> FittedModel:
    """Return a copy of `model` with thresholds under which every mean bound holds, or `model` itself if they do.

    Thresholds are never relaxed, so that customers do not oscillate between segments.
    """
    rules = model.encoder.supervision.rules
    mean_bounds = [
        (segment, name, column, bounds)
        for segment, name in model.anchors.items()
        if name in rules
        for column, bounds in rules[name].mean.items()
    ]
    values = model.encoder.parse_values(frame, as_of)
    weights = model.compute_weights(frame)
    z_score = SAMPLING_MARGIN_Z_SCORE if is_sample else 0
    # Rows that leave one segment join another, which may then need a threshold of its own.
    while True:
        labels = model.predict(frame, as_of)
        previous_thresholds = model.encoder.supervision.thresholds
        thresholds = {name: dict(by_column) for name, by_column in previous_thresholds.items()}
        for segment, name, column, bounds in mean_bounds:
            member_mask = (labels == segment) & values[column].notna().to_numpy()
            limits = _find_threshold(values[column].to_numpy()[member_mask], weights[member_mask], bounds, z_score)
            if limits:
                previous = previous_thresholds.get(name, {}).get(column)
                previous_limits = {} if previous is None else previous.model_dump()
                thresholds.setdefault(name, {})[column] = Condition(**previous_limits | limits)
        if thresholds == previous_thresholds:
            return model
        model = model.replace(encoder=model.encoder.with_supervision(thresholds=thresholds))


def _find_threshold(values: FloatArray, weights: FloatArray, bounds: Condition, z_score: float) -> dict[str, float]:
    """Return the `min` or `max` that brings the mean of `values` within `bounds`, or nothing if it is within them."""
    for field, sign in (("min", 1), ("max", -1)):
        bound = getattr(bounds, field)
        if bound is None:
            continue
        threshold = _find_lower_threshold(sign * values, weights, sign * bound, z_score)
        if threshold is not None:
            return {field: sign * threshold + 0.0}  # converts -0.0 to 0.0
    return {}


def _find_lower_threshold(values: FloatArray, weights: FloatArray, min_mean: float, z_score: float) -> float | None:
    """Return the lowest rounded threshold above which the mean reaches `min_mean`, or None if none is needed."""

    def satisfies_bound(mask: BoolArray) -> bool:
        shares = weights[mask] / weights[mask].sum()
        mean = shares @ values[mask]
        standard_error = np.linalg.norm(shares * (values[mask] - mean))
        return bool(mean - z_score * standard_error >= min_mean)

    if not (values < min_mean).any() or satisfies_bound(np.ones(len(values), bool)):
        return None
    for threshold in round_thresholds(np.sort(values)).tolist():
        if threshold < min_mean and satisfies_bound(values >= threshold):
            return float(threshold)
    return min_mean
