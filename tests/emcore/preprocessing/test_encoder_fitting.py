import re
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from emcore import InputError, ModelOptions
from emcore.preprocessing.distributions import fit_log_transform, select_transform
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.preprocessing.features import LogTransform, UniformToGaussianTransform
from emcore.preprocessing.pca import PcaProjection
from tests import oracle

AS_OF = date(2024, 6, 30)
ROW_COUNT = 1000


def fit_table_encoder(frame, **options):
    return fit_encoder(pd.DataFrame(frame), ModelOptions(**options), AS_OF)


def select_models(frame, **options):
    return {decision.column: decision.model for decision in fit_table_encoder(frame, **options).decisions}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_model_is_selected_per_column(rng):
    expected = {
        "continuous": rng.normal(size=ROW_COUNT),
        "skewed": rng.lognormal(5, 1, ROW_COUNT),
        "count": rng.binomial(12, 0.5, ROW_COUNT),
        "point_mass": np.where(rng.random(ROW_COUNT) < 0.8, -1, rng.normal(200, 30, ROW_COUNT)),
        "flag": rng.integers(0, 2, ROW_COUNT),
        "category": rng.choice(list("abcd"), ROW_COUNT),
        "date": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 400, ROW_COUNT), "D"),
    }
    assert select_models(expected) == {name: name for name in expected}


def test_small_distant_cluster_is_not_skew(rng):
    assert select_models({"x": rng.normal(10 + 8 * (rng.random(ROW_COUNT) < 0.1))}) == {"x": "continuous"}


def test_clustered_tail_gets_larger_log_offset(rng):
    x = np.sort(np.r_[rng.normal(10, 3, 850), rng.lognormal(5, 0.8, 150)])
    assert select_transform(x, 0.0).offset > fit_log_transform(x, 0.0).offset


def test_ids_constants_and_redundant_columns_are_excluded(rng):
    a, b, city = (
        rng.lognormal(size=ROW_COUNT).round(2),
        rng.lognormal(size=ROW_COUNT).round(2),
        rng.integers(0, 12, ROW_COUNT),
    )
    total = a + b
    total[:3] += 5
    excluded_columns = {
        "total": total,
        "serial": rng.permutation(5 * ROW_COUNT)[:ROW_COUNT],
        "AccountId": rng.integers(10**8, 10**9, ROW_COUNT),
        "email": [f"user{i}@example.com" for i in range(ROW_COUNT)],
        "constant": 3,
        "empty": np.nan,
        "region": [f"region {i // 4}" for i in city],
        "band": np.where(a > 2, "high", "low"),
    }
    fitted_columns = {
        "a": a,
        "b": b,
        "city": [f"city {i}" for i in city],
        "salary": rng.normal(6e7, 1e7, ROW_COUNT).round(),
    }
    assert {
        name for name, model in select_models(excluded_columns | fitted_columns).items() if model == "ignore"
    } == set(excluded_columns)


def test_one_column_is_excluded_per_exact_relation(rng):
    a, b, c = rng.normal(size=(3, ROW_COUNT))
    assert list(fit_table_encoder({"a": a, "b": b, "c": c, "d": 32 + 1.8 * c, "sum": a + b}).kinds) == ["a", "b", "c"]


def test_level_shared_by_columns_counts_once(rng):
    offline = rng.random(ROW_COUNT) < 0.3
    encoder = fit_table_encoder(
        {name: np.where(offline, "offline", rng.choice(["y", "n"], ROW_COUNT)) for name in "abc"}
    )
    assert sorted(encoder.level_counts) == [2, 2, 3]


def test_declared_models_override_detection(rng):
    frame = {
        "code": rng.integers(0, 9, ROW_COUNT),
        "spend": rng.lognormal(size=ROW_COUNT),
        "serial": np.arange(ROW_COUNT),
        "x": rng.random(ROW_COUNT),
    }
    declared = {"code": "category", "spend": "continuous", "serial": "count", "x": "ignore"}
    assert select_models(frame, columns=declared) == declared
    assert {feature.transform.kind for feature in fit_table_encoder(frame, columns=declared).numeric_features} == {
        "none"
    }
    assert fit_table_encoder(frame, log1p="spend", features="spend").numeric_features[0].transform == LogTransform(
        origin=0, offset=1
    )


def test_rare_and_unseen_levels_are_pooled(rng):
    encoder = fit_table_encoder({"plan": ["odd", "odder", *rng.choice(["Basic", "Plus"], ROW_COUNT)]})
    new_rows = pd.DataFrame({" PLAN": ["basic ", "Plus", "odd", "new", None]})
    assert encoder.encode_values(encoder.parse_values(new_rows, AS_OF)).level_codes.tolist() == [[0, 1, 2, 2, -1]]


def test_rare_values_are_not_stored(rng):
    def make_column(frequent_values, rare_value):
        return [rare_value] * 4 + list(rng.choice(frequent_values, 196))

    frame = {
        "declared": [f"secret{i}" for i in range(200)],
        "flag": make_column(["no"], "secret"),
        "plan": make_column(["a", "b"], "secret"),
        "bonus": make_column([0, 1], 987654),
    }
    encoder = fit_table_encoder(frame, columns={"declared": "category"})
    assert list(encoder.kinds) == ["flag", "plan", "bonus"]
    assert not re.search("secret|987654", encoder.model_dump_json())


@pytest.mark.parametrize(
    ("scale", "measure"), [("robust", lambda x: x.quantile(0.75) - x.quantile(0.25)), ("standard", np.std)]
)
def test_scale_option_normalizes_its_statistic(rng, scale, measure):
    frame = pd.DataFrame({"x": rng.normal(50, 9, ROW_COUNT)})
    assert measure(fit_table_encoder(frame, scale=scale).compute_coordinates(frame, AS_OF).x) == pytest.approx(1)
    assert measure(fit_table_encoder(frame, scale="none").compute_coordinates(frame, AS_OF).x) == pytest.approx(
        measure(frame.x)
    )


@pytest.mark.parametrize(
    "transform", [LogTransform(origin=3, offset=2), UniformToGaussianTransform(midpoint=5, radius=4)]
)
def test_transform_is_increasing_and_invertible(transform):
    x = np.linspace(-50, 50, 50_001)
    assert np.gradient(transform.forward(x), x).max() == pytest.approx(transform.max_slope, rel=0.02)
    assert np.diff(transform.forward(x)).min() > 0
    assert_allclose(transform.backward(transform.forward(x)), x, atol=1e-9)


def test_pca_retains_variance_share_and_omits_categories(rng):
    frame = pd.DataFrame(
        rng.normal(size=(ROW_COUNT, 2)).repeat(4, axis=1) + rng.normal(0, 0.1, (ROW_COUNT, 8))
    ).add_prefix("x")
    frame["plan"] = rng.choice(list("abc"), ROW_COUNT)
    encoder = fit_table_encoder(frame, pca=True)
    assert (encoder.pca_components, encoder.level_counts.tolist()) == (2, [3])
    assert fit_table_encoder(frame, pca=True, pca_share=1).pca_components == 8


def test_pca_with_missing_values_finds_same_subspace(rng):
    X = rng.normal(size=(ROW_COUNT, 2)) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.1, (ROW_COUNT, 8))
    incomplete = oracle.add_missing_values(X, 0.3).T
    projection = PcaProjection.fit(incomplete, 0.95)
    axes, exact = np.array(projection.axes), np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][:2]
    assert_allclose(axes.T @ axes, exact.T @ exact, atol=0.02)
    assert np.median(abs(projection.impute_missing(incomplete) - X.T)[np.isnan(incomplete)]) < 0.12


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"Income": [1.0, 2.5]}, {"features": "Incme"}, 'Did you mean "Income"'),
        ({"x": [1.0]}, {}, "one row"),
        ({"x": [1, 1, 1]}, {}, "No column is left"),
        ({"x": [1.0, np.inf, 3.0]}, {}, "infinite"),
        ({"x": [-5.0, 1.0, 3.0]}, {"log1p": "x"}, "log1p requires values above -1"),
        ({"x": np.arange(3000)}, {"columns": {"x": "category"}}, "3,000 levels"),
        (pd.DataFrame(np.eye(3), columns=list("aab")), {}, 'Two columns are called "a"'),
        (np.ones((2, 2001)), {}, "2,001 columns"),
    ],
)
def test_invalid_input_raises_with_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        fit_table_encoder(frame, **options)


def test_rating_scale_is_categorical_and_a_count_with_a_tail_is_not(rng):
    visits = np.r_[rng.integers(0, 4, ROW_COUNT - 1), 4]
    encoder = fit_table_encoder({"rating": rng.integers(1, 6, ROW_COUNT), "visits": visits})
    assert [feature.point_masses for feature in encoder.categorical_features] == [(1, 2, 3, 4, 5)]
    assert [feature.column for feature in encoder.numeric_features] == ["visits"]
