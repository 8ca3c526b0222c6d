import numpy as np
import pandas as pd
import pytest

import emcore
from emcore.inspection.level_conflicts import encode_levels, match_conflict


@pytest.fixture(scope="module")
def subscribers():
    """Without internet, `backup` is "no internet" and `traffic` is 0. The groups differ in `internet` and `fee`."""
    rng = np.random.default_rng(0)
    online_mask = np.arange(600) >= 200
    return pd.DataFrame(
        {
            "internet": np.where(online_mask, rng.choice(["dsl", "fiber"], 600), "offline"),
            "backup": np.where(online_mask, rng.choice(["yes", "no"], 600), "no internet"),
            "traffic": np.where(online_mask, rng.normal(50, 5, 600), 0),
            "fee": rng.normal(np.where(online_mask, 60, 48), 5),
            "paper": rng.choice(["yes", "no"], 600),
        }
    )


@pytest.fixture(scope="module")
def segmenter(subscribers):
    return emcore.Segmenter(k=2, random_state=0).fit(subscribers)


def apply_changes(rows, changes):
    changed = rows.copy()
    for change in changes.itertuples():
        changed.loc[change.Index, change.feature] = change.new_value
    return changed


def test_conflicts_exclude_no_fitted_row_and_no_independent_column(segmenter, subscribers):
    model = segmenter.model_
    conflicts = model.stored.level_conflicts
    codes = encode_levels(model.encoder, model.encoder.parse_values(subscribers, model.as_of))
    assert {(first, second) for first, _, second, _ in conflicts} == {
        ("internet", "backup"),
        ("backup", "traffic"),
        ("internet", "traffic"),
    }
    assert not any(match_conflict(conflict, codes).any() for conflict in conflicts)


def test_counterfactual_has_no_conflicting_levels(segmenter, subscribers, tmp_path):
    segmenter.save(tmp_path / "model.json")
    rows = subscribers[::50]
    explanation = emcore.load(tmp_path / "model.json").explain(rows, allowed_changes={"fee": "none"})
    changed = apply_changes(rows, explanation.changes)

    offline_mask = changed.internet == "offline"
    assert offline_mask.equals(changed.backup == "no internet")
    assert offline_mask.equals(changed.traffic == 0)
    moved_rows = explanation.changes.index.unique()
    assert len(moved_rows)
    assert segmenter.predict(changed.loc[moved_rows]).tolist() == explanation.rows.runner_up[moved_rows].tolist()


def test_existing_conflict_does_not_prevent_other_changes(segmenter, subscribers):
    row = subscribers.iloc[[300]].assign(backup="no internet", internet="dsl", traffic=np.nan)
    assert segmenter.explain(row).changes.feature.tolist() == ["fee"]
