"""Upgrade the JSON files of an output directory from format 1. Files on disk are never rewritten."""

from emcore.base.key_renaming import KeyRenames

RUN_RECORD_RENAMES: KeyRenames = {
    "input": {"working_folder": "working_directory", "log_gaps": "log_missing_rates", "log_tally": "log_statistics"},
    "input.log_statistics": {
        "lines": "line_count",
        "zeros": "zero_share",
        "repeated": "duplicate_share",
        "repeated_days": "duplicated_days",
    },
}

DATA_PROFILE_RENAMES: KeyRenames = {
    "": {"rows": "row_count"},
    "baselines.*": {
        "missing": "missing_rate",
        "varied": "non_mode_count",
        "zeros": "zero_share",
        "magnitudes": "magnitude_quantiles",
    },
}
