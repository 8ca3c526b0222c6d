"""Convert a run record to MLflow parameters, metrics and tags."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

import pandas as pd
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from tasks.infrastructure.redaction import redact_urls
from tasks.storage.run_record import RunRecord

INFORMATION_CRITERIA = ("bic", "aic", "icl")

# Within MLflow's limits. Its limit for a key is 250, which leaves space for a hash suffix.
MAX_KEY_PREFIX_LENGTH = 240
MAX_VALUE_LENGTH = 6_000
MAX_DATASET_NAME_LENGTH = 500
MAX_DATASET_DIGEST_LENGTH = 32


def sanitize_key(name: str) -> str:
    """Return a key that MLflow accepts. A changed name gets a hash suffix, so that "a%" and "a€" stay distinct."""
    parts = (re.sub(r"[^\w.\- ]|^\.+", "_", part).strip() or "_" for part in name.split("/"))
    key = "/".join(parts)[:MAX_KEY_PREFIX_LENGTH]
    return key if key == name else f"{key}-{sha256(name.encode()).hexdigest()[:6]}"


def get_start_time_ms(run: RunRecord) -> int:
    """Return the run's start time. Every metric has this timestamp, which makes logging it again a no-op."""
    return int(run.started_at.timestamp() * 1000)


def build_params(values: Mapping[str, Any]) -> list[Param]:
    """Return one parameter for each value that is not None."""
    return [Param(name, _format_value(value)) for name, value in values.items() if value is not None]


def build_tags(values: Mapping[str, Any]) -> list[RunTag]:
    """Return one tag for each value that is neither None nor empty."""
    return [RunTag(name, _format_value(value)) for name, value in values.items() if value not in (None, "")]


def build_metrics(run: RunRecord, values: Mapping[str, Any]) -> list[Metric]:
    """Return one metric at step 0 for each finite value."""
    return [metric for name, value in values.items() for metric in _build_series(run, name, [(0, value)])]


def build_run_tags(run: RunRecord) -> list[RunTag]:
    """Return the tags for the run's status, lineage, input and library versions."""
    summary_sentences = [run.k_reason, *(gate.message for gate in run.gates), *map(str, run.events)]
    return build_tags(
        {
            "status": run.status,
            "as_of": str(run.as_of),
            "origin": run.origin,
            "parent": run.parent,
            "input": run.input.name,
            "input_fingerprint": run.input.fingerprint,
            "covariance_type": run.covariance_type,
            "failed_gates": ", ".join(gate.name for gate in run.gates),
            "summary": " ".join(filter(None, summary_sentences)),
            "mlflow.source.name": "emseg",
        }
        | {f"version.{library}": version for library, version in run.versions.items()}
    )


def build_run_metrics(run: RunRecord, sweep: pd.DataFrame | None) -> list[Metric]:
    """Return the run's scalar metrics, its log-likelihood curve, and the curves of the criteria in `sweep`."""
    sizes = {"k": run.k, "rows": run.rows, "n_components": run.n_components, "pca_components": run.pca_components}
    shares = {f"share/segment_{segment.segment}": segment.share for segment in run.segments}
    timings = {f"seconds/{step}": seconds for step, seconds in run.timings.items()}
    curves = _build_series(run, "log_likelihood", enumerate(run.curve, start=1))
    if sweep is not None:
        for criterion in INFORMATION_CRITERIA:
            curves += _build_series(run, criterion, sweep.groupby("n_components")[criterion].min().items())
        for structure, candidates in sweep.groupby("covariance_type"):
            curves += _build_series(run, f"bic/{structure}", candidates.groupby("n_components")["bic"].min().items())
    # A scalar with the key of a curve would be displayed as an extra point on that curve.
    curve_keys = {metric.key for metric in curves}
    scalars = {f"final_{name}" if name in curve_keys else name: value for name, value in run.metrics.items()}
    return curves + build_metrics(run, sizes | shares | timings | scalars)


def build_dataset_input(run: RunRecord) -> DatasetInput:
    """Return the name, fingerprint and row count of the input, with none of its content."""
    name = redact_urls(run.input.name)
    dataset = Dataset(
        name=name[-MAX_DATASET_NAME_LENGTH:],
        digest=run.input.fingerprint[-MAX_DATASET_DIGEST_LENGTH:],
        source_type="local",
        source=json.dumps({"uri": name}),
        profile=json.dumps({"num_rows": run.rows}),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def _build_series(run: RunRecord, name: str, points: Iterable[tuple[int, Any]]) -> list[Metric]:
    key = sanitize_key(name)
    timestamp = get_start_time_ms(run)
    finite_points = ((step, value) for step, value in points if pd.notna(value) and math.isfinite(value))
    return [Metric(key, float(value), timestamp, int(step)) for step, value in finite_points]


def _format_value(value: Any) -> str:
    return redact_urls(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:MAX_VALUE_LENGTH]
