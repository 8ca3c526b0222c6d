import numpy as np
import pytest
from scipy.stats import norm

from emcore import InputError
from tests.knowledge_helpers import REGRESSION_COEFFICIENTS, fit_segmenter, make_regression_data, save_load_and_refit


def get_coefficient_matrix(model):
    table = model.coefficients().pivot(index="segment", columns="term", values="coefficient")
    return table[["(intercept)", "price", "promo = yes"]].to_numpy()


@pytest.mark.parametrize("response", ["classic", "gated"])
def test_crossing_regressions_are_recovered_in_original_units(response, tmp_path):
    model = fit_segmenter(make_regression_data()[0].drop(columns="age"), outcome="sales", response=response)
    next_frame = make_regression_data(seed=1)[0]
    next_frame.loc[::9, "price"] = next_frame.loc[::11, "sales"] = next_frame.loc[::13, "promo"] = None
    np.testing.assert_allclose(get_coefficient_matrix(model), REGRESSION_COEFFICIENTS, atol=0.4)
    np.testing.assert_allclose(
        get_coefficient_matrix(save_load_and_refit(model, next_frame, tmp_path))[:, 1],
        REGRESSION_COEFFICIENTS[:, 1],
        atol=0.2,
    )
    assert model.segments_.names == {1: "sales falls with price", 2: "sales rises with promo = yes"}


def test_classic_form_is_a_fixed_point_of_weighted_least_squares():
    frame, _ = make_regression_data(age_gap=10)
    model = fit_segmenter(frame, outcome="sales", response="classic", k=2, prior=False, tol=1e-12)
    design = np.column_stack([np.ones(len(frame)), frame.age, frame.price, frame.promo == "yes"])
    table = model.coefficients()
    slopes, deviations = table.coefficient.to_numpy().reshape(2, 4), table.residual_sd.to_numpy()[::4]
    density = model.shares_ * norm.pdf(frame.sales.to_numpy()[:, None], design @ slopes.T, deviations)
    memberships = model.predict_proba(frame)
    np.testing.assert_allclose(memberships, density / density.sum(axis=1, keepdims=True), atol=1e-3)
    for root, coefficients in zip(np.sqrt(memberships.T), slopes, strict=True):
        np.testing.assert_allclose(
            coefficients, np.linalg.lstsq(design * root[:, None], frame.sales * root)[0], atol=1e-3
        )
    # One more segment costs a regression, a variance and a share.
    assert model.model_.m_step.family.count_parameters(3) - model.model_.m_step.family.count_parameters(2) == 6


def test_only_the_gated_form_assigns_a_row_without_outcome():
    frame, _ = make_regression_data(age_gap=25)
    new, group = make_regression_data(seed=1, age_gap=25)
    unknown = new.drop(columns="sales")
    gated, classic = (fit_segmenter(frame, outcome="sales", response=form) for form in ("gated", "classic"))
    assigned = gated.assign(unknown)
    assert (assigned.segment == 1 + group).mean() > 0.99
    assert (assigned.expected_outcome - new.sales).abs().median() < 0.8
    np.testing.assert_array_equal(gated.predict_outcome(new), assigned.expected_outcome)
    np.testing.assert_allclose(classic.predict_proba(unknown), np.tile(classic.shares_, (len(new), 1)), atol=1e-5)


def test_single_regression_gives_one_segment_for_any_predictor_distribution():
    rng = np.random.default_rng(0)
    frame, _ = make_regression_data(age_gap=25)
    frame["region"] = rng.choice(["a", "b", "rare"], len(frame), p=[0.6, 0.38, 0.02])
    frame["price"] = rng.lognormal(2, 0.8, len(frame)).round()
    frame["sales"] = 3 * frame.price + 9 * (frame.region == "rare") + rng.normal(size=len(frame))
    model = fit_segmenter(frame, outcome="sales", response="classic")
    coefficients = model.coefficients().set_index("term").coefficient
    assert model.k_ == 1
    assert coefficients[["price", "region = b", "region = rare"]].tolist() == pytest.approx([3, 0, 9], abs=0.4)
    assert not model.assign(frame).outlier[frame.region == "rare"].any()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"outcome": "sale"}, 'Did you mean "sales"'),
        ({"outcome": "promo"}, "must be a number with more than"),
        ({"outcome": "sales", "features": "sales"}, "No column is left to predict"),
        ({"outcome": "sales", "covariance": "diag"}, '"full"'),
        ({"outcome": "sales", "exclude": "sales"}, "two roles"),
    ],
)
def test_unusable_outcome_is_rejected(settings, reason):
    with pytest.raises(InputError, match=reason):
        fit_segmenter(make_regression_data()[0], **settings)


def test_single_segment_standard_errors_match_least_squares():
    frame, group = make_regression_data(n=4_000)
    frame = frame[group == 0].assign(age=lambda rows: rows.age + 1e6)
    table = fit_segmenter(frame, outcome="sales", k=1).coefficients(frame)
    design = np.column_stack([np.ones(len(frame)), frame.age, frame.price, frame.promo == "yes"])
    expected = np.linalg.norm(np.linalg.pinv(design), axis=1) * table.residual_sd
    np.testing.assert_allclose(table.standard_error, expected, rtol=0.1)
