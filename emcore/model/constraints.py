"""Translate business rules and known members into the engine's constraints on components."""

from collections.abc import Mapping

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.constraints import ComponentConstraints
from emcore.engine.parameters import MixtureParameters
from emcore.model.segment_map import SegmentMap
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.features import NumericFeature

QUADRATURE_NODE_COUNT = 20
CENTER_OFFSETS_STD = np.linspace(-5, 5, 201)
"""The search grid for the offset between a Gaussian's center and the transform of its mean in original units."""


def build_component_constraints(
    encoder: TableEncoder, segments: SegmentMap, anchors: Mapping[int, str], parameters: MixtureParameters
) -> ComponentConstraints | None:
    """Return the constraints for `anchors`, the segments that rules or known members name, or None without any."""
    supervision = encoder.supervision
    if not supervision.anchor_names:
        return None
    component_names = [anchors.get(segment) for segment in segments.component_segments]
    min_means = np.full(parameters.means.shape, -np.inf)
    max_means = np.full(parameters.means.shape, np.inf)
    for name in supervision.rules.keys() & component_names:
        component_mask = np.array([component_name == name for component_name in component_names])
        components = parameters.take_components(component_mask)
        for index, feature in _find_boundable_features(encoder).items():
            bounds = supervision.rules[name].mean.get(feature.column)
            if bounds is not None and bounds.min is not None:
                min_means[component_mask, index] = _encode_mean_bound(bounds.min, feature, components, index)
            if bounds is not None and bounds.max is not None:
                max_means[component_mask, index] = _encode_mean_bound(bounds.max, feature, components, index)
    forbidden_codes = np.array([supervision.get_forbidden_codes(name) for name in component_names])
    return ComponentConstraints(forbidden_codes, min_means, max_means)


def _find_boundable_features(encoder: TableEncoder) -> dict[int, NumericFeature]:
    """Return, by dimension, the features whose mean the M-step can bound. Thresholds alone enforce the other bounds.

    Such a feature is exactly one Gaussian dimension, and is not tied by a regression.
    """
    if encoder.pca or encoder.outcome:
        return {}
    return {index: feature for index, feature in enumerate(encoder.numeric_features) if not feature.point_masses}


def _encode_mean_bound(bound: float, feature: NumericFeature, components: MixtureParameters, index: int) -> FloatArray:
    """Return the components' encoded means, shifted together until their mean in original units equals `bound`."""
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
    means = components.means[:, index]
    centered_means = means - components.pool_values(means)
    points = centered_means[:, None] + np.sqrt(components.variances[:, index, None]) * nodes
    weights = np.outer(components.weights, node_weights)
    pooled_std = np.sqrt(np.average(points**2, weights=weights))
    centers = feature.scale_values(np.array(bound)) + pooled_std * CENTER_OFFSETS_STD
    original_means = np.average(feature.unscale_values(centers[:, None, None] + points), axis=(1, 2), weights=weights)
    return np.asarray(centered_means + np.interp(bound, original_means, centers))
