"""Recognize a retired segment when it returns, so that it gets its former id and name.

A run carries forward the last model that had each retired segment. A model holds no rows, so it can outlive
retention, and it recognizes a seasonal segment even when other customers make it up.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from emcore.base.exceptions import InputError
from emcore.base.metrics import Labels
from emcore.base.typing import BoolArray
from emcore.continuity.segment_matching import NO_SEGMENT
from emcore.inspection.reference_quantiles import compute_reference_quantiles
from emcore.model.fitted_model import FittedModel, load_model
from emcore.model.values import adapt_to_values
from tasks.dataset.disclosure import anonymize_parent
from tasks.dataset.drift_correction import Deciles, parse_fitted_columns, remove_drift
from tasks.storage.file_names import MODEL_FILE, RETIRED_DIRECTORY, SELECTION_SAMPLE_FILE
from tasks.storage.run_record import RunRecord
from tasks.storage.run_store import RunStore

MAX_RETIRED_MODELS = 24
"""The oldest are dropped beyond this count, which covers two years of monthly retirements."""

MIN_JACCARD_INDEX = 0.5
"""Above this overlap with a retired segment, a segment is its return. At most one segment can exceed it."""


@dataclass(frozen=True)
class SegmentArchive:
    """Earlier models of a lineage, newest first. Each is the last one that had some segment id."""

    models: tuple[FittedModel, ...] = ()

    def drop_superseded(self, active_ids: Collection[int]) -> "SegmentArchive":
        """Return the archive without the models whose ids are all active or in a newer model."""
        models = [model for model, _ in self._iterate_retired_ids(active_ids)]
        return SegmentArchive(tuple(models[:MAX_RETIRED_MODELS]))

    def get_names(self) -> dict[int, str]:
        """Return the last name of each segment id."""
        return {segment: name for model in reversed(self.models) for segment, name in model.segments.names.items()}

    def iterate_retired_masks(
        self, sample: pd.DataFrame, as_of: date, active_ids: Collection[int]
    ) -> Iterator[tuple[int, BoolArray]]:
        """Yield each retired id, with the mask of the rows of `sample` that are inliers of that segment."""
        for model, retired_ids in self._iterate_retired_ids(active_ids):
            labels = _predict_despite_drift(model, sample, as_of)
            if labels is not None:
                yield from ((retired_id, labels == retired_id) for retired_id in retired_ids)

    def find_returned_segments(
        self, sample: pd.DataFrame, as_of: date, masks: Mapping[int, BoolArray], active_ids: Collection[int]
    ) -> dict[int, int]:
        """Map each key of `masks`, which select rows of `sample`, to the retired id whose model selects those rows."""
        retired_id_by_segment: dict[int, int] = {}
        for retired_id, retired_mask in self.iterate_retired_masks(sample, as_of, active_ids):
            for segment, mask in masks.items():
                if np.sum(mask & retired_mask) > MIN_JACCARD_INDEX * np.sum(mask | retired_mask):
                    retired_id_by_segment.setdefault(segment, retired_id)
        return retired_id_by_segment

    def save(self, run_directory: Path) -> None:
        """Write one file per model to the `retired` directory of a run."""
        (run_directory / RETIRED_DIRECTORY).mkdir()
        for index, model in enumerate(self.models):
            model.save(run_directory / RETIRED_DIRECTORY / f"{index:02}.json")

    def _iterate_retired_ids(self, active_ids: Collection[int]) -> Iterator[tuple[FittedModel, list[int]]]:
        seen_ids = set(active_ids)
        for model in self.models:
            if retired_ids := [segment for segment in model.segments.ids if segment not in seen_ids]:
                yield model, retired_ids
            seen_ids.update(retired_ids)


def load_segment_archive(store: RunStore, run: RunRecord) -> SegmentArchive:
    """Return the model of `run`, followed by the last model of each segment that was retired before it.

    A run without a `retired` directory takes them from its ancestors. An unreadable model is skipped, since the only
    consequence is a new id.
    """
    models = []
    seen_ids: set[int] = set()
    for ancestor in iterate_lineage(store, run):
        directory = store.get_run_directory(ancestor.run_id)
        segment_ids = {segment.segment for segment in ancestor.segments}
        if not segment_ids <= seen_ids:
            with suppress(InputError, OSError, pa.ArrowException):
                models.append(_load_run_model(directory))
            seen_ids |= segment_ids
        if (directory / RETIRED_DIRECTORY).is_dir():
            for path in sorted((directory / RETIRED_DIRECTORY).glob("*.json")):
                with suppress(InputError):
                    models.append(load_model(path))
            break
    return SegmentArchive(tuple(models))


def iterate_lineage(store: RunStore, run: RunRecord) -> Iterator[RunRecord]:
    """Yield `run`, its parent, and so on, for as long as the store has them."""
    run_by_id = {stored_run.run_id: stored_run for stored_run in store.list_runs()}
    yield run
    while run.parent in run_by_id:
        run = run_by_id[run.parent]
        yield run


def predict_inlier_segments(model: FittedModel, sample: pd.DataFrame, as_of: date) -> Labels | None:
    """Return each row's segment, or `NO_SEGMENT` for an outlier. Return None if `model` cannot read `sample`."""
    try:
        assignments = model.assign(sample, as_of)
    except InputError:
        return None
    return np.where(assignments["outlier"], NO_SEGMENT, assignments["segment"])


def _load_run_model(run_directory: Path) -> FittedModel:
    """Load a run's model with the quantiles of that run's rows. A refit keeps those of the run that selected it."""
    model = anonymize_parent(load_model(run_directory / MODEL_FILE), run_directory)
    values = pd.read_feather(run_directory / SELECTION_SAMPLE_FILE)
    return model.replace(reference_quantiles=compute_reference_quantiles(values))


def _predict_despite_drift(model: FittedModel, sample: pd.DataFrame, as_of: date) -> Labels | None:
    """Return `predict_inlier_segments` for `sample` with or without its drift, whichever has more inliers.

    An archived model is never refitted, so all customers may have drifted away from it during a segment's absence.
    """
    try:
        rows = parse_fitted_columns(model.encoder, sample, as_of)
    except InputError:
        return None
    deciles_by_column = {
        name: Deciles.from_percentiles(model.reference_quantiles.get(name, ()))
        for name, kind in model.encoder.kinds.items()
        if kind != "category"
    }
    versions = [rows, remove_drift(model.encoder, rows, deciles_by_column, shift_allowance=np.inf)]
    predictions = [predict_inlier_segments(adapt_to_values(model), version, as_of) for version in versions]
    readable_predictions = [labels for labels in predictions if labels is not None]
    return max(readable_predictions, key=lambda labels: np.sum(labels != NO_SEGMENT), default=None)
