"""Synthetic tables for the tests of business rules, known members, regression and keywords."""

import numpy as np
import pandas as pd

from emcore import Segmenter, load
from emcore.training.fit import refit_model
from tests.pipeline_helpers import make_customers

FAST_MODEL_SETTINGS = {"k": "1-5", "covariance": "full", "n_init": 2, "min_stability": 0}
TOPICS = (["refund", "broken", "late"], ["discount", "coupon", "cheap"], ["gift", "wedding", "wrapped"])
REGRESSION_COEFFICIENTS = np.array([[60.0, -4.0, 1.0], [20.0, 0.0, 15.0]])
"""For each group of `make_regression_data`: the intercept, and the slopes on price and on a promotion."""


def make_groups(seed=0, sizes=(240, 180, 120)):
    """Return a table without ids, and each row's group. Group 1 has spend near 29, and the others near 20."""
    frame = make_customers(sizes, seed)
    return frame.drop(columns="id"), frame.id.str[0].astype(int).to_numpy()


def make_partial_labels(groups, names, every=10):
    return pd.Series(groups).map(names).where(np.arange(len(groups)) % every == 0)


def make_regression_data(seed=0, n=1_200, age_gap=0.0):
    """Return two groups whose regression lines cross. Their predictors differ only in age, by `age_gap`."""
    rng = np.random.default_rng(seed)
    groups = (np.arange(n) % 5 < 2).astype(int)
    price = rng.uniform(5, 15, n)
    promo = rng.random(n) < 0.3
    design = np.column_stack([np.ones(n), price, promo])
    sales = (REGRESSION_COEFFICIENTS[groups] * design).sum(axis=1) + rng.normal(size=n)
    columns = {"price": price, "promo": np.where(promo, "yes", "no"), "age": rng.normal(35 + age_gap * groups, 4)}
    return pd.DataFrame(columns | {"sales": sales}), groups


def make_comments(groups, seed=0):
    rng = np.random.default_rng(seed)
    return [f"The order was {' and '.join(rng.choice(TOPICS[group], 2))}, thanks. 555 0100" for group in groups]


def fit_segmenter(frame, **settings):
    return Segmenter(**FAST_MODEL_SETTINGS | settings).fit(frame)


def save_load_and_refit(segmenter, frame, directory):
    """Return `segmenter` refitted to `frame`. Assert that loading changes nothing and that no objective decreases."""
    segmenter.save(directory / "model.json")
    loaded = load(directory / "model.json")
    pd.testing.assert_frame_equal(loaded.assign(frame), segmenter.assign(frame))
    model = loaded.model_
    refitted = refit_model(model, lambda: [frame[:100], frame[100:]], model.as_of)
    assert refitted.segments.names == segmenter.segments_.names
    # With tol=0 the steps are unaccelerated. The solver would reject an accelerated step that decreased the objective.
    options = model.options.model_copy(update={"tol": 0, "max_iter": 30})
    unaccelerated = refit_model(model.replace(options=options), lambda: [frame], model.as_of)
    for history in (model.objective_history, refitted.objective_history, unaccelerated.objective_history):
        assert np.diff(history).min(initial=0) > -1e-10
    return Segmenter.from_model(refitted)
