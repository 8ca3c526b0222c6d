"""Keep the personal values in a stored model out of the runs that continue from it."""

from pathlib import Path

import pandas as pd

from emcore.base.options import ModelOptions
from emcore.model.fitted_model import FittedModel
from emcore.parsing import find_column
from emcore.preprocessing.identifiers import detect_excluded_identifier
from emcore.training.anonymization import anonymize_model
from tasks.storage.file_names import SELECTION_SAMPLE_FILE


def anonymize_parent(model: FittedModel, run_directory: Path) -> FittedModel:
    """Return `model`, anonymized if necessary against the sample of rows that is stored in its `run_directory`."""
    if model.stored.is_anonymized:
        return model
    return anonymize_model(model, pd.read_feather(run_directory / SELECTION_SAMPLE_FILE))


def find_fitted_identifiers(model: FittedModel, sample: pd.DataFrame, options: ModelOptions) -> list[str]:
    """Return the columns that `model` fits and that a fit from scratch would exclude as direct identifiers."""
    columns = (find_column(name, sample.columns) for name in model.encoder.kinds)
    return [name for name in columns if name and detect_excluded_identifier(name, sample[name], options)]
