"""The three steps that fit a model from scratch. That model is the challenger to the incumbent, if there is one."""

from datetime import date

import pandas as pd

from emcore.base.options import ModelOptions
from emcore.model.fitted_model import FittedModel
from emcore.model_selection import Selection, select_model
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.preprocessing.encoder_update import update_transforms
from emcore.training.fit import fit_final_model
from tasks.context import RunContext
from tasks.dataset.table import Table
from tasks.dataset.training_data import create_training_data


def drop_id_and_labels(frame: pd.DataFrame, id_column: str | None, labels_column: str | None) -> pd.DataFrame:
    """Return `frame` without the two columns that are never fitted."""
    return frame.drop(columns=[name for name in frame if name in (id_column, labels_column)])


def prepare_encoder(
    table: Table, sample: pd.DataFrame, options: ModelOptions, incumbent: FittedModel | None
) -> TableEncoder:
    """Fit an encoder to `sample`, or update the incumbent's: likelihoods are comparable only under one encoding."""
    if incumbent:
        return update_transforms(incumbent.encoder, sample, table.as_of)
    return fit_encoder(sample, options.with_default_day_first(table.day_first), table.as_of)


def sweep_candidates(encoder: TableEncoder, sample: pd.DataFrame, options: ModelOptions, as_of: date) -> Selection:
    """Fit each candidate K and covariance structure to `sample`, and select one."""
    return select_model(encoder, sample, options, as_of)


def fit_challenger(
    context: RunContext, encoder: TableEncoder, selection: Selection, incumbent: FittedModel | None
) -> FittedModel:
    """Run EM to convergence from the selected candidate.

    If there is an incumbent, only the sample is used: `choose_model` refits the challenger to all rows if it wins.
    """
    settings = context.settings
    table = context.table
    previous_model = None
    if context.reference:
        # A rule may refer to a segment by the name that the current `names` setting gives it.
        model = context.reference.model
        previous_model = model.with_segments(model.segments.rename_segments(settings.names))

    if incumbent:
        sample = drop_id_and_labels(context.sample, table.id_column, settings.labels)
        return fit_final_model(encoder, selection, lambda: [sample], settings, table.as_of, previous_model)
    training_data = create_training_data(table, context.sample, settings)
    return fit_final_model(encoder, selection, training_data, settings, table.as_of, previous_model)
