"""Disable the usage telemetry of third-party libraries."""

import os

_OPT_OUT_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def disable_telemetry() -> None:
    """Set each opt-out environment variable that the user has not set.

    Call this before importing Prefect, MLflow or Great Expectations.
    """
    for name, value in _OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)
