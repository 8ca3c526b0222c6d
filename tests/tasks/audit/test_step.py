from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from emcore import Segmenter
from emcore.base.exceptions import InputError
from tasks.audit import scan
from tasks.audit.step import audit_segments
from tasks.dataset.table import Table
from tasks.inference.assignment import assign_segments
from tasks.settings import Settings
from tasks.storage.parquet import RunMetadata

AS_OF = date(2024, 6, 30)
FITTED_COLUMNS = ["spend", "visits", "idle", "confidence"]
ROW_COUNT = 3000


@pytest.fixture(scope="module")
def customers():
    """Return three groups: 0 and 1 overlap and differ only in `spend`, and 2 differs in `visits`.

    The column `confidence` has the name of an output column. Row 11 is an outlier, and row 12 is mostly missing.
    """
    rng = np.random.default_rng(0)
    groups = rng.choice(3, ROW_COUNT, p=[0.55, 0.4, 0.05])
    frame = pd.DataFrame(
        {
            "id": [f"C{row_index:05}" for row_index in range(ROW_COUNT)],
            "spend": rng.normal(np.array([100, 135, 100])[groups], 10),
            "visits": rng.normal(np.array([20, 20, 50])[groups], 3),
            "idle": rng.normal(size=ROW_COUNT),
            "confidence": rng.normal(size=ROW_COUNT),
            "group": np.array(["baseline", "high_spend", "frequent"])[groups],
            "churned": (rng.random(ROW_COUNT) < np.array([0.1, 0.1, 0.8])[groups]).astype(int),
            "joined": pd.Timestamp(AS_OF) - pd.to_timedelta(np.array([10, 200, 900])[groups], "D"),
        }
    )
    frame.loc[11, "idle"] = 500
    frame.loc[12, FITTED_COLUMNS] = np.nan, 52, np.nan, np.nan
    return frame


@pytest.fixture(scope="module")
def segmenter(customers):
    return Segmenter(k=(2, 4), covariance="diag", n_init=2, min_stability=0).fit(customers[FITTED_COLUMNS], AS_OF)


@pytest.fixture(scope="module")
def run_audit(customers, segmenter, tmp_path_factory):
    def run_audit(batch_size=ROW_COUNT, segmenter=segmenter, **settings):
        batches = [customers[start : start + batch_size] for start in range(0, ROW_COUNT, batch_size)]
        table = Table("t.csv", tuple(customers), ROW_COUNT, "id", AS_OF, "", lambda: batches)
        model = segmenter.model_
        assignments = assign_segments(model, table, None, tmp_path_factory.mktemp("run"), RunMetadata("run", AS_OF))
        return audit_segments(model, table, assignments, Settings(labels="group", **settings), segmenter.selection_)

    return run_audit


@pytest.fixture(scope="module")
def audit(run_audit):
    return run_audit(profile="churned,joined,id")


def get_overall_spend(audit):
    return audit.tables["top_features"].query("feature == 'spend'").overall.iloc[0]


def test_segment_table_has_exact_totals(audit, segmenter, customers):
    expected = segmenter.assign(customers).groupby("segment")[["confidence", "ambiguous", "outlier"]].mean()
    segments = audit.tables["segments"]
    assert segments["size"].sum() == ROW_COUNT
    np.testing.assert_allclose(segments[["mean_confidence", "ambiguous_share", "outlier_share"]], expected, atol=1e-6)
    assert segments.description[2].startswith("visits 50")


def test_ari_matches_scikit_learn(audit, segmenter, customers):
    assert audit.metrics["ari"] == pytest.approx(adjusted_rand_score(customers.group, segmenter.predict(customers)))


def test_top_features_are_input_columns_with_and_without_pca(audit, run_audit, customers):
    pca_segmenter = Segmenter(k=3, pca=True, n_init=2, min_stability=0).fit(customers[FITTED_COLUMNS], AS_OF)
    for tables in (audit.tables, run_audit(segmenter=pca_segmenter).tables):
        top_features = tables["top_features"].query("rank == 1")
        assert top_features.feature.tolist() == ["spend", "spend", "visits"]
        assert top_features.value.tolist() == pytest.approx([100, 135, 50], abs=2)


def test_top_features_are_computed_for_each_candidate_k(audit):
    top_features = audit.tables["candidate_features"].query("rank == 1")
    assert top_features.groupby("k").share.sum().to_dict() == pytest.approx({2: 1, 3: 1, 4: 1})
    assert top_features.query("k == 3").segment_name.tolist() == audit.tables["segments"].segment_name.tolist()


def test_unfitted_columns_are_profiled_except_id(audit):
    profile = audit.tables["profiles"].query("not fitted and segment == 3").set_index("feature")
    assert profile.value.to_dict() == pytest.approx({"joined": 900, "churned": 0.8}, abs=0.1)
    assert profile.level["churned"] == "1"


def test_misspelled_profile_column_is_rejected(run_audit):
    with pytest.raises(InputError, match='Did you mean "churned"'):
        run_audit(profile="churn")


def test_typical_rows_keep_input_values(audit, customers):
    typical_rows = audit.tables["typical_rows"]
    expected = customers.set_index("id").loc[typical_rows.id, FITTED_COLUMNS]
    assert typical_rows.segment.value_counts().tolist() == [10, 10, 10]
    np.testing.assert_array_equal(typical_rows[["spend", "visits", "idle", "confidence (input)"]], expected)


def test_overlapping_pair_is_reported_with_its_distinguishing_feature(audit, segmenter, customers):
    pairs = audit.tables["ambiguous_pairs"]
    rows = audit.tables["ambiguous_rows"]
    assert (pairs.segment[0], pairs.other[0]) == (1, 2)
    assert pairs.rows.sum() == len(rows) == segmenter.assign(customers).ambiguous.sum()
    assert "spend" in (rows.pulls_to_segment.mode()[0], rows.pulls_to_runner_up.mode()[0])


def test_outlier_and_sparse_row_are_listed(audit):
    assert audit.tables["outliers"].loc[0, ["id", "feature", "value"]].tolist() == ["C00011", "idle", "500"]
    sparse_rows = audit.tables["sparse_rows"][["id", "missing_share", "known_features"]]
    assert sparse_rows.to_numpy().tolist() == [["C00012", 0.75, "visits"]]


@pytest.mark.parametrize("sample_row_count", [ROW_COUNT, 300])
def test_results_do_not_depend_on_batch_size(run_audit, monkeypatch, sample_row_count):
    monkeypatch.setattr(scan, "TARGET_SAMPLE_ROWS", sample_row_count)
    expected = run_audit()
    batched = run_audit(batch_size=701)
    assert batched.metrics == pytest.approx(expected.metrics)
    for table_name, table in expected.tables.items():
        pd.testing.assert_frame_equal(batched.tables[table_name], table)


def test_bounded_sample_keeps_small_segment_and_is_weighted_to_segment_sizes(run_audit, audit, monkeypatch):
    monkeypatch.setattr(scan, "TARGET_SAMPLE_ROWS", 300)
    sampled_audit = run_audit(batch_size=701)
    sample = sampled_audit.sample
    sizes = audit.tables["segments"]["size"]
    assert np.bincount(sample.segment_indices).tolist() == [500, 500, sizes[2]]
    np.testing.assert_allclose(np.bincount(sample.segment_indices, sample.weights), sizes)
    assert get_overall_spend(sampled_audit) == pytest.approx(get_overall_spend(audit), abs=2)
