import numpy as np
import pytest
import sklearn.mixture

import emcore
from tests import oracle


def test_table_covers_the_grid_and_matches_the_best_model():
    X, _ = oracle.make_blobs(row_count=1500)
    result = emcore.sweep(X, range(1, 7), ("full", "diag", "tied", "VEV"), random_state=0)
    best = result.best
    table = result.table
    assert len(table) == 24
    assert (best.n_components, best.covariance_type, best.converged_) == (3, "full", True)
    (row,) = table[table.chosen].itertuples()
    assert row.bic == table.bic.min()
    assert [row.bic, row.aic, row.icl] == pytest.approx([best.bic(X), best.aic(X), best.icl(X)])
    assert set(table.reason[~table.chosen]) == {"higher BIC"}
    assert table.equals(emcore.sweep(X, range(1, 7), ("full", "diag", "tied", "VEV"), random_state=0).table)


def test_bic_is_no_worse_than_scikit_learn_up_to_the_true_k():
    X, _ = oracle.make_blobs(seed=1, row_count=10_000, dimension=4, cluster_count=5, separation=1.5)
    table = emcore.sweep(X, range(1, 8), random_state=0).table.set_index("k")
    assert table.bic.idxmin() == 5
    for k in range(2, 6):
        assert table.bic[k] <= sklearn.mixture.GaussianMixture(k, n_init=2, random_state=0).fit(X).bic(X) + 2


def test_finds_a_cluster_too_small_for_the_first_sample():
    X, _ = oracle.make_blobs(row_count=150_000)
    X[:40] = np.random.default_rng(0).normal(25, 0.5, (40, 3))
    best = emcore.sweep(X, range(1, 7), random_state=0).best
    assert best.n_components == 4
    assert best.weights_.min() * len(X) == pytest.approx(40, abs=1)


def test_selects_one_component_for_few_unclustered_rows():
    result = emcore.sweep(np.random.default_rng(0).normal(size=(25, 3)), random_state=0)
    assert result.best.n_components == 1
    assert "a component collapsed onto a few rows or a repeated value" in set(result.table.reason)


def test_unknown_covariance_type_raises_with_a_suggestion():
    with pytest.raises(emcore.InputError, match='Did you mean "diag"'):
        emcore.sweep(oracle.make_blobs()[0], covariance_types=["diagg"])


def test_selects_the_smallest_k_when_every_fit_is_degenerate():
    assert emcore.sweep(np.random.default_rng(0).normal(size=(10, 20)), range(1, 5)).best.n_components == 1


def test_unsupported_parameter_raises_with_a_suggestion():
    with pytest.raises(emcore.InputError, match='Did you mean "covariance_types"'):
        emcore.sweep(oracle.make_blobs()[0], covariance_type="diag")


def test_bic_at_the_largest_k_is_no_worse_than_scikit_learn():
    X, _ = oracle.make_blobs(seed=3, row_count=9000, cluster_count=9)
    reference = sklearn.mixture.GaussianMixture(5, n_init=3, random_state=0).fit(X)
    assert emcore.sweep(X, range(1, 6), random_state=0).best.bic(X) <= reference.bic(X) + 2


def test_does_not_select_components_that_collapse_onto_repeated_counts():
    result = emcore.sweep(np.random.default_rng(0).poisson(3, (1000, 3)), random_state=0)
    assert result.best.n_components <= 3
    assert np.linalg.eigvalsh(result.best.covariances_).min() > 0.01


def test_selects_a_point_mass_of_a_continuous_column():
    X = np.random.default_rng(0).normal(10, 1, (600, 2))
    X[:200, 0] = 0
    assert sorted(emcore.sweep(X, range(1, 4), random_state=0).best.weights_) == pytest.approx([1 / 3, 2 / 3])
