from datetime import date

import numpy as np
import pandas as pd

from emcore.base.options import ModelOptions
from emcore.continuity.model_comparison import SelectionBaseline, compare_models
from emcore.model_selection import select_model
from emcore.training.fit import fit_and_predict, fit_final_model, refit_model

AS_OF = date(2024, 5, 1)


def make_clusters(centers, seed):
    values = np.repeat(centers, 300, axis=0) + np.random.default_rng(seed).normal(size=(300 * len(centers), 2))
    return pd.DataFrame(values, columns=["a", "b"])


def run_comparison(baseline_frame, frame):
    """Compare a challenger with three segments to an incumbent with two."""
    incumbent_options, options = (ModelOptions(k=k, covariance="full", min_stability=0) for k in (2, 3))
    incumbent, _, _ = fit_and_predict(baseline_frame, incumbent_options, AS_OF)
    selection = select_model(incumbent.encoder, frame, options, AS_OF)
    challenger = fit_final_model(incumbent.encoder, selection, lambda: [frame], options, AS_OF)
    refitted = refit_model(incumbent, lambda: [frame], AS_OF)
    return compare_models(refitted, challenger, frame, SelectionBaseline(incumbent, baseline_frame), AS_OF, margin=0.05)


def test_better_challenger_wins_only_if_the_data_has_changed():
    centers = [[0, 0], [12, 0], [0, 12]]
    frame = make_clusters(centers, seed=1)
    changed = run_comparison(make_clusters(centers[:2], seed=0), frame)
    unchanged = run_comparison(make_clusters(centers, seed=0), frame)
    assert min(changed.gain, unchanged.gain) > 0.2
    assert (changed.challenger_wins, unchanged.challenger_wins) == (True, False)
