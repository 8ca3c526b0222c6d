"""Replicate the run store to MLflow."""

from tasks.infrastructure.telemetry import disable_telemetry

disable_telemetry()
