from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from emcore import InputError, Segmenter
from emcore.base.options import ParseOptions
from emcore.model.fitted_model import FittedModel
from emcore.model.values import adapt_to_values
from emcore.parsing import match_levels
from emcore.preprocessing.na_levels import find_na_levels, restore_na_levels

AS_OF = date(2024, 6, 30)
GROUPS = np.arange(200) % 2
FLAGS = (np.random.default_rng(1).random(200) < 0.1 + 0.8 * GROUPS).astype(int)
FLAG_SPELLINGS = [(0, 1), (0.0, 1.0), (False, True), ("no", "Yes"), ("N", "y"), ("FALSE", "TRUE"), ("0.0", "1.0")]


def make_frame(**columns):
    return pd.DataFrame({"spend": np.random.default_rng(0).normal(50 + 10 * GROUPS, 4), **columns})


def make_serials(median):
    return np.random.default_rng(2).normal(median + 1000 * GROUPS, 200).astype(int)


def fit_model(frame, **options):
    return Segmenter(k=2, covariance="full", n_init=1, min_stability=0, **options).fit(frame, AS_OF)


@pytest.mark.parametrize("columns", [{}, {"flag": "continuous"}])
@pytest.mark.parametrize("fitted_spelling", [(0, 1), (False, True), ("N", "Y")])
def test_flag_spellings_score_the_same(fitted_spelling, columns):
    frame = make_frame(flag=np.array(fitted_spelling)[FLAGS])
    model = fit_model(frame, columns=columns)
    expected = model.score_samples(frame)
    for spelling in FLAG_SPELLINGS:
        respelled = make_frame(flag=np.array(spelling)[FLAGS])
        assert_allclose(model.score_samples(respelled), expected)
        assert_allclose(model.score_samples(respelled[:1]), expected[:1])
        with_missing = respelled.assign(flag=respelled.flag.shift().shift(-1))
        assert_allclose(model.score_samples(with_missing)[:-1], expected[:-1])


@pytest.mark.parametrize(
    ("values", "levels", "expected"),
    [
        ([7.0, 12.0, 5.0], ["007", "012"], ["007", "012", "5"]),
        (["007", "7.0", "$1,000"], ["7", "1000"], ["7", "7", "1000"]),
        (["7", "007"], ["7", "007"], ["7", "007"]),
        ([2**53 + 1], [f"0{2**53}", f"0{2**53 + 1}"], [f"0{2**53 + 1}"]),
        (["Y", "1"], ["yes", "no", "maybe"], ["yes", "1"]),
        (["0", "no"], ["N", "S"], ["0", "no"]),
        (["yes"], ["0", "1", "2"], ["yes"]),
        (["NA", "male"], ["male", "female"], [np.nan, "male"]),
        (["NA"], ["EU", "APAC"], ["NA"]),
        (["MALE", "Female"], ["male", "female"], ["male", "female"]),
    ],
)
def test_match_levels_maps_equivalent_values(values, levels, expected):
    assert match_levels(pd.Series(values), levels, ParseOptions()).tolist() == expected


@pytest.mark.parametrize(("value", "levels"), [(7, ["7", "007"]), ("7", ["07", "007"]), (True, ["Y", "yes", "no"])])
def test_ambiguous_value_raises(value, levels):
    with pytest.raises(InputError, match=r'"store".*ambiguous') as error:
        match_levels(pd.Series([value], name="store"), levels, ParseOptions())
    assert levels[0] not in error.value.safe_message


def test_assign_rejects_mostly_unknown_column():
    frame = make_frame(plan=np.array(["basic", "plus"])[FLAGS])
    model, renamed = fit_model(frame), frame.assign(plan=frame.plan + "_v2")
    with pytest.raises(InputError, match='"plan": 100% of the values are unknown'):
        model.assign(renamed)
    expected = model.score_samples(frame.assign(plan=None))
    assert_allclose(model.assign(renamed, accept_change=True).log_density, expected)
    assert_allclose(model.assign(renamed[:1]).log_density, expected[:1])


def test_restore_na_levels_replaces_only_unambiguous_nan():
    parsed = pd.Series(["EU", np.nan], name="region")
    unambiguous, ambiguous = (find_na_levels(["EU", "NA"], ["eu", "na"], has_missing) for has_missing in (False, True))
    assert restore_na_levels(parsed, unambiguous).tolist() == ["EU", "NA"]
    assert restore_na_levels(pd.Series(["NA", np.nan]), ambiguous).isna().tolist() == [False, True]
    with pytest.raises(InputError, match="keep_default_na"):
        restore_na_levels(parsed, ambiguous)


@pytest.mark.parametrize("median", [44_000, 22_000])  # the second has ages that are valid serials too
@pytest.mark.parametrize("fitted_dtype", [int, float])
def test_serial_dates_score_the_same_in_any_dtype(median, fitted_dtype):
    serials = pd.Series(make_serials(median))
    model = fit_model(make_frame(joined=serials.astype(fitted_dtype)), columns={"joined": "date"})
    dates = make_frame(joined=pd.Timestamp("1899-12-30") + pd.to_timedelta(serials, "D"))
    expected = model.predict_proba(dates)
    floats = serials.astype(float).mask(serials.index == 0)
    for dtype in (float, "float32", "Float64", "Int64", "str", object):
        assert_allclose(model.predict_proba(make_frame(joined=floats.astype(dtype)))[1:], expected[1:])
    assert_allclose(adapt_to_values(model.model_).predict_proba(model.encoding_.parse_values(dates, AS_OF)), expected)
    assert_allclose(model.explain(dates[:5]).rows.probability, expected[:5].max(axis=1))
    assert abs(model.impute(make_frame(joined=floats)).joined[0] - median) < 1000


def test_compact_dates_are_detected_as_floats():
    days = pd.Series(pd.date_range("2023-01-01", periods=200)).dt.strftime("%Y%m%d").astype(float)
    assert fit_model(make_frame(joined=days.mask(days.index == 0))).encoding_.kinds["joined"] == "date"


def test_older_model_fitted_on_float_serials_keeps_its_scores():
    frame = make_frame(joined=make_serials(44_000).astype(float))
    model = fit_model(frame, columns={"joined": "continuous"})
    content = model.model_.to_dict()
    content["encoder"]["kinds"]["joined"] = "date"
    del content["encoder"]["age_columns"]
    assert_allclose(FittedModel.from_dict(content).score_samples(frame), model.score_samples(frame))


def test_labels_equal_predictions_for_text_columns_and_a_duplicated_index():
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(make_serials(-1000), unit="D")
    frame = make_frame(joined=days.strftime("%d/%m/%Y"), flag=FLAGS, orders=1 + np.arange(200) % 3)
    frame = frame.assign(spend=frame.spend.map("${:.2f}".format)).set_axis(GROUPS)
    model = fit_model(frame, weight="orders")
    assert model.encoding_.kinds == {"spend": "number", "joined": "date", "flag": "category"}
    assert model.labels_.tolist() == model.predict(frame).tolist()
