from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from emcore import Segmenter
from emcore.preprocessing.encoder_update import update_transforms
from emcore.training.fit import refit_model

AS_OF = date(2024, 6, 30)
rng = np.random.default_rng(0)
UNIFORM_TENURE, LEFT_SKEWED_TENURE = rng.integers(0, 365, 1_500), (1_000 - rng.exponential(100, 1_500)).round()
SPEND = rng.normal(size=1_500)


def fit_segmenter(frame):
    return Segmenter(k="1-3", covariance="diag", n_init=2, min_stability=0).fit(frame, AS_OF)


@pytest.mark.parametrize(
    ("tenure", "growth"),
    [
        (UNIFORM_TENURE, 60),
        (LEFT_SKEWED_TENURE, 60),
        (UNIFORM_TENURE.clip(max=300), 60),
        (pd.Timestamp(AS_OF) - pd.to_timedelta(UNIFORM_TENURE, "D"), None),
    ],
)
def test_refit_preserves_scores_when_tenure_shifts(tenure, growth):
    frame = pd.DataFrame({"spend": SPEND, "tenure": tenure})
    model = fit_segmenter(frame)
    shifted = frame.assign(tenure=tenure + growth) if growth else frame
    refitted = refit_model(model.model_, lambda: [shifted], AS_OF + timedelta(60))
    assert model.k_ == 1
    np.testing.assert_allclose(refitted.score_samples(shifted), model.score_samples(frame), atol=1e-2)


@pytest.mark.parametrize("tenure", [UNIFORM_TENURE, LEFT_SKEWED_TENURE])
def test_outliers_do_not_change_transform(tenure):
    frame = pd.DataFrame({"tenure": tenure})
    encoder = fit_segmenter(frame).encoding_
    assert update_transforms(encoder, pd.concat([frame, frame.head(50) + 99_999]), AS_OF) == encoder


def test_small_new_cluster_does_not_change_uniform_transform():
    frame = pd.DataFrame({"tenure": UNIFORM_TENURE})
    encoder = fit_segmenter(frame).encoding_
    assert update_transforms(encoder, pd.concat([frame, pd.DataFrame({"tenure": range(450, 470)})]), AS_OF) == encoder


def test_growing_tenure_creates_no_segment_in_pipeline(job):
    frame = pd.DataFrame({"id": range(len(UNIFORM_TENURE)), "spend": SPEND, "tenure": LEFT_SKEWED_TENURE})
    job.run(frame, k="1-2", as_of=AS_OF)
    run = job.run(frame.assign(tenure=LEFT_SKEWED_TENURE + 60), k="1-2", as_of=AS_OF + timedelta(60)).record
    assert (run.k, run.metrics["challenger_k"]) == (1, 1)
