"""Decide whether a fresh fit (the challenger) replaces the refitted model of the parent run (the incumbent).

Real groups are not Gaussian, so a fit with more components, or from a better initialization, often has the higher
likelihood. That is no reason to move customers. The challenger's gain therefore counts only as far as it exceeds its
baseline gain: the gain over the model that was last selected, on the rows that it was selected on.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from emcore.base.typing import FloatArray
from emcore.model.fitted_model import FittedModel
from emcore.model.values import adapt_to_values
from emcore.training.fit import refit_model

HOLDOUT_SHARE = 0.3
SIGNIFICANCE_Z_SCORE = 2

MIN_ROW_COUNT = 20
"""With fewer rows, the holdout set is too small to distinguish two models."""

MAX_SIMPLIFICATION_LOSS = 0.005
"""The log-likelihood per row that a challenger with fewer segments and components may lose."""


@dataclass(frozen=True)
class SelectionBaseline:
    """A model as it was selected, and the rows that it was selected on, as `TableEncoder.parse_values` returns them.

    After retention has deleted that run, a later run replaces it, and `prior_new_gain` is that run's new gain.
    """

    model: FittedModel
    values: pd.DataFrame
    prior_new_gain: float = 0.0


@dataclass(frozen=True)
class ComparisonResult:
    """Gains are in holdout log-likelihood per row. `new_gain` is `gain` minus the baseline gain."""

    challenger_wins: bool
    gain: float
    new_gain: float
    reason: str


def compare_models(
    incumbent: FittedModel,
    challenger: FittedModel,
    sample: pd.DataFrame,
    baseline: SelectionBaseline,
    as_of: date,
    margin: float,
) -> ComparisonResult:
    """Promote `challenger` if it is better on `sample`, and a change in the data is the cause.

    `incumbent` and `challenger` must share an encoder.
    """
    gain, standard_error = compute_holdout_gain(incumbent, challenger, sample, as_of)
    # Likelihoods are comparable under one encoder only.
    selected_model = baseline.model.replace(encoder=incumbent.encoder, options=incumbent.options)
    baseline_gain, _ = compute_holdout_gain(
        adapt_to_values(selected_model), adapt_to_values(challenger), baseline.values, as_of
    )
    baseline_gain -= baseline.prior_new_gain
    new_gain = gain - baseline_gain

    threshold = margin + SIGNIFICANCE_Z_SCORE * standard_error
    is_simpler = challenger.k < incumbent.k and challenger.n_components < incumbent.n_components
    min_gain = -MAX_SIMPLIFICATION_LOSS - standard_error if is_simpler else threshold
    is_better = gain > min_gain
    is_caused_by_data = new_gain > threshold + max(baseline_gain, 0)

    reason = f"A fresh fit with K = {challenger.k} changes the holdout log-likelihood per row by {gain:+.3f}"
    if not is_better:
        reason += ", which is not enough to replace the current model."
    elif is_caused_by_data:
        reason += f", against {baseline_gain:+.3f} on the data that the previous model was selected on."
    else:
        reason += (
            f", but also by {baseline_gain:+.3f} on the data that the current model was selected on,"
            " so the data has not changed enough to replace it."
        )
    return ComparisonResult(is_better and is_caused_by_data, gain, new_gain, reason)


def compute_holdout_gain(
    reference: FittedModel, challenger: FittedModel, frame: pd.DataFrame, as_of: date
) -> tuple[float, float]:
    """Refit both models to a part of `frame`, and return the challenger's gain on the rest, with its standard error."""
    if len(frame) < MIN_ROW_COUNT:
        return 0.0, 0.0
    holdout_mask = np.random.default_rng(reference.options.seed).permutation(len(frame)) < HOLDOUT_SHARE * len(frame)

    def score_holdout(model: FittedModel) -> FloatArray:
        return refit_model(model, lambda: [frame[~holdout_mask]], as_of).score_samples(frame[holdout_mask], as_of)

    gains = score_holdout(challenger) - score_holdout(reference)
    return float(gains.mean()), float(gains.std() / np.sqrt(len(gains)))
