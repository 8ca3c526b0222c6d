"""The entry points of training: fit a model from scratch, finish a selection, or refit an existing model."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.base.typing import IntArray
from emcore.inspection.keywords import add_keywords
from emcore.model.fitted_model import FittedModel
from emcore.model_selection import Selection, select_model
from emcore.parsing import parse_dates
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.preprocessing.encoder_update import update_transforms
from emcore.preprocessing.supervision import get_optional_column
from emcore.training.anchor_assignment import EmptyAnchor
from emcore.training.data import BatchSource, FrameSource
from emcore.training.final_fit import continue_fit, fit_selected_candidate
from emcore.training.mean_bounds import tighten_thresholds
from emcore.training.relabeling import require_labeled_columns
from emcore.training.segment_grouping import add_groups

MAX_SAMPLE_ROWS = 200_000
"""The encoder and the selection of K use at most this many rows."""
MAX_THRESHOLD_ROUNDS = 3


def fit_and_predict(frame: pd.DataFrame, options: ModelOptions, as_of: date) -> tuple[FittedModel, Selection, IntArray]:
    """Fit an encoder, select a candidate and fit it to all of `frame`.

    Return the model, the selection without its raw rows, and the segment id of each row.
    """
    require_labeled_columns(options, frame.columns)
    encoder = fit_encoder(_draw_sample(frame, options.seed), options, as_of)
    table = _convert_columns(frame, encoder, options)
    sample = _draw_sample(table, options.seed)
    selection = select_model(encoder, sample, options, as_of)
    model = fit_final_model(encoder, selection, lambda: [table], options, as_of)
    model = add_groups(add_keywords(model, sample), sample)
    return model, replace(selection, raw_sample=pd.DataFrame()), model.predict(table)


def fit_final_model(
    encoder: TableEncoder,
    selection: Selection,
    batches: FrameSource,
    options: ModelOptions,
    as_of: date,
    previous_model: FittedModel | None = None,
) -> FittedModel:
    """Fit the selected candidate to all rows, under the rules and known members.

    A rule that names a segment of `previous_model` applies to the segment with those customers. If they are gone, the
    segment is retired, so that a rule that was once satisfiable cannot stop a nightly job.
    """
    options = ModelOptions.from_settings(options)
    anchor_names = tuple(dict.fromkeys((*encoder.supervision.anchor_names, *encoder.supervision.rules)))
    while True:  # each iteration returns a model or retires one anchor
        selection = replace(selection, encoder=encoder.with_supervision(anchor_names=anchor_names, thresholds={}))
        result = _fit_within_mean_bounds(selection, batches, options, as_of, previous_model)
        if isinstance(result, FittedModel):
            return result
        if previous_model is None or previous_model.options.rules.get(result.name) != options.rules.get(result.name):
            raise InputError(f'The rules for "{result.name}" cannot be met: they leave it no members. Relax `rules`.')
        anchor_names = tuple(name for name in anchor_names if name != result.name)
        warning = f'"{result.name}" has no members, so it is retired until a fresh fit finds some.'
        selection = replace(selection, warnings=(*selection.warnings, warning))


def refit_model(model: FittedModel, batches: FrameSource, as_of: date) -> FittedModel:
    """Fit `model` to new rows, starting from its parameters. It keeps its features and segment ids."""
    encoder = update_transforms(model.encoder, _get_sample(batches), as_of)
    return _enforce_mean_bounds(continue_fit(model.replace(encoder=encoder, as_of=as_of), batches), batches)


def _draw_sample(frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    if len(frame) <= MAX_SAMPLE_ROWS:
        return frame
    return frame.sample(MAX_SAMPLE_ROWS, random_state=np.random.default_rng(seed))


def _convert_columns(frame: pd.DataFrame, encoder: TableEncoder, options: ModelOptions) -> pd.DataFrame:
    """Return the columns that a fit reads, with the fitted ones in the dtypes that `encoder` need not parse again."""
    columns = {name: get_optional_column(frame, name) for name in options.auxiliary_columns}
    for name, header in encoder.resolve_headers(frame).items():
        if encoder.kinds[name] == "date":
            columns[name] = parse_dates(frame[header], encoder.parse_options)
        else:
            columns[name] = encoder.parse_discrete_column(name, frame[header])
    return pd.DataFrame(columns, index=frame.index, copy=False)


def _fit_within_mean_bounds(
    selection: Selection, batches: FrameSource, options: ModelOptions, as_of: date, previous_model: FittedModel | None
) -> FittedModel | EmptyAnchor:
    first_result = fit_selected_candidate(selection, batches, options, as_of, previous_model)
    if isinstance(first_result, EmptyAnchor):
        return first_result
    tightened = _update_thresholds(first_result, batches)
    if tightened is first_result:
        return first_result
    _, max_k = options.k
    has_unchanged_rules = previous_model is not None and previous_model.options.rules == options.rules
    if has_unchanged_rules and len(tightened.encoder.supervision.restricted_names) == max_k:
        return _enforce_mean_bounds(first_result, batches)  # warns, since rules that once held must not stop a job
    # Restart from the candidate, since the rows that the thresholds exclude may need a segment of their own.
    selection = replace(selection, encoder=tightened.encoder)
    result = fit_selected_candidate(selection, batches, options, as_of, first_result)
    return result if isinstance(result, EmptyAnchor) else _enforce_mean_bounds(result, batches)


def _enforce_mean_bounds(model: FittedModel, batches: FrameSource) -> FittedModel:
    """Alternate between tightening thresholds and EM. EM changes the members, so the last round omits it."""
    for round_number in range(1, MAX_THRESHOLD_ROUNDS + 1):
        tightened = _update_thresholds(model, batches)
        if tightened is model:
            break
        if len(tightened.encoder.supervision.restricted_names) == tightened.k:
            return model.replace(warning_codes=(*model.stored.warning_codes, "mean_out_of_bounds"))
        model = continue_fit(tightened, batches) if round_number < MAX_THRESHOLD_ROUNDS else tightened
    return model


def _update_thresholds(model: FittedModel, batches: FrameSource) -> FittedModel:
    """Return `model` itself if every mean bound holds, else a copy with tighter thresholds."""
    if not any(rule.mean for rule in model.encoder.supervision.rules.values()):
        return model
    sample = _get_sample(batches)
    is_sample = isinstance(batches, BatchSource) and len(sample) < batches.row_count
    return tighten_thresholds(model, sample, model.as_of, is_sample)


def _get_sample(batches: FrameSource) -> pd.DataFrame:
    return batches.sample if isinstance(batches, BatchSource) else pd.concat(batches())
