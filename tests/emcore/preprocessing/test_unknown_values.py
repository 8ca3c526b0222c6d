from datetime import date

import numpy as np
import pandas as pd
import pytest

from emcore import InputError, ModelOptions, Segmenter
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.preprocessing.unknown_values import find_unknown_values

ROW_COUNT = 400
AS_OF = date(2024, 6, 30)


def make_frame(rare_row_count):
    """Return a table whose first `rare_row_count` rows have a unique level of "plan"."""
    plans = [f"rare {index}" if index < rare_row_count else "abc"[index % 3] for index in range(ROW_COUNT)]
    return pd.DataFrame({"spend": np.random.default_rng(0).normal(size=ROW_COUNT), "plan": plans})


@pytest.mark.parametrize("rare_row_count", [6, 160])
def test_assign_rejects_renamed_levels_of_column_with_pooled_levels(rare_row_count):
    frame = make_frame(rare_row_count)
    model = Segmenter(k=1, covariance="full", n_init=1, min_stability=0).fit(frame)
    renamed = frame.assign(plan="x" + frame.plan)
    with pytest.raises(InputError, match='"plan": 100% of the values are unknown'):
        model.assign(renamed)
    assert len(model.assign(renamed, accept_change=True)) == ROW_COUNT


def test_batch_of_only_rare_levels_is_accepted():
    frame = make_frame(20)
    assert find_unknown_values(fit_encoder(frame, ModelOptions(), AS_OF), frame[:20]) == []


def test_unknown_share_equal_to_fitted_pooled_share_is_accepted():
    frame = pd.DataFrame({"city": [f"city {index % 200}" for index in range(2_000)]})
    encoder = fit_encoder(frame, ModelOptions(columns={"city": "category"}), AS_OF)
    assert encoder.categorical_features[0].pooled_share == 0.75
    assert find_unknown_values(encoder, frame) == []
    assert [result.column for result in find_unknown_values(encoder, "x" + frame)] == ["city"]
