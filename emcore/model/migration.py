"""Upgrade the contents of a model.json from format 1."""

from copy import deepcopy
from typing import Any

from emcore.base.key_renaming import KeyRenames, rename_keys
from emcore.model.warning_codes import WarningCode

FORMAT_1_RENAMES: KeyRenames = {
    "": {
        "encoding": "encoder",
        "noise": "noise_weight",
        "regularisation": "regularization",
        "landmarks": "reference_quantiles",
        "hard": "uses_hard_em",
    },
    "components.*": {"levels": "level_probabilities"},
    "regularization": {"spread": "data_covariance", "prior_spread": "prior_covariance"},
    "training": {"curve": "objective_history"},
    "encoder": {
        "spelling": "parse_options",
        "numbers": "numeric_features",
        "factors": "categorical_features",
        "projection": "pca",
        "guidance": "supervision",
        "shared": "shared_indices",
    },
    "encoder.numeric_features.*": {
        "masses": "point_masses",
        "step": "resolution",
        "warp": "transform",
        "centre": "center",
        "floor": "min_variance",
    },
    "encoder.numeric_features.*.transform": {"middle": "midpoint"},
    "encoder.categorical_features.*": {
        "masses": "point_masses",
        "slots": "level_indices",
        "shares": "level_shares",
        "unless": "exclusive_flags",
    },
    "encoder.pca": {"residual": "residual_variance"},
    "encoder.supervision": {
        "weight": "weight_column",
        "known": "known_column",
        "names": "anchor_names",
        "cuts": "thresholds",
    },
}

FORMAT_1_WARNING_TEXTS: dict[WarningCode, str] = {
    "not_converged": "EM did not converge. Raise `max_iter`.",
    "mean_out_of_bounds": (
        "A mean is outside its bounds, and no segment is open to the rows that would have to leave. Fit afresh."
    ),
}
FORMAT_1_FRESH_FIT_PREFIX = "The rules and known members make "


def migrate_from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `content` in format 2."""
    migrated = deepcopy(content)
    rename_keys(migrated, FORMAT_1_RENAMES)
    warnings = migrated.get("warnings")
    if isinstance(warnings, list):  # otherwise validation reports the field
        migrated["warning_codes"] = [code for code, text in FORMAT_1_WARNING_TEXTS.items() if text in warnings]
        migrated["fresh_fit_warnings"] = [text for text in warnings if str(text).startswith(FORMAT_1_FRESH_FIT_PREFIX)]
        moved_texts = [*FORMAT_1_WARNING_TEXTS.values(), *migrated["fresh_fit_warnings"]]
        migrated["warnings"] = [text for text in warnings if text not in moved_texts]
    return migrated | {"format_version": 2}
