import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from emcore.base.metrics import build_contingency_table, compute_adjusted_rand_index
from emcore.continuity.segment_matching import match_segments
from emcore.model.segment_map import resolve_segment_names


def match_transitions(transitions, old_ids=(1, 2, 3), max_used_id=7):
    """`transitions` counts customers by (old segment, new segment), with 0 for a new customer."""
    old_labels, new_labels = np.repeat(list(transitions), list(transitions.values()), axis=0).T
    matching = match_segments(old_labels, new_labels, old_ids, sorted(set(new_labels.tolist())), max_used_id)
    return matching, matching.compute_moved_share(old_labels, np.vectorize(matching.ids.get)(new_labels))


def test_ids_follow_customer_overlap():
    matching, moved_share = match_transitions({(1, 3): 95, (1, 1): 5, (2, 1): 50, (3, 2): 50})
    assert (matching.ids, matching.events, moved_share) == ({3: 1, 1: 2, 2: 3}, (), 0.025)


def test_segment_of_new_customers_is_a_birth_despite_a_small_overlap():
    matching, _ = match_transitions({(1, 2): 100, (2, 3): 99, (2, 1): 1, (3, 4): 50, (0, 1): 500})
    assert (matching.ids[1], matching.events) == (8, (("birth", (), (8,)),))


def test_larger_part_of_a_split_keeps_the_id():
    matching, moved_share = match_transitions({(1, 1): 40, (1, 2): 60, (2, 3): 50, (3, 4): 50})
    assert (matching.ids, matching.events, moved_share) == ({1: 8, 2: 1, 3: 2, 4: 3}, (("split", (1,), (1, 8)),), 0)


def test_larger_part_of_a_merge_keeps_the_id():
    matching, moved_share = match_transitions({(1, 1): 40, (2, 1): 60, (3, 2): 50})
    assert (matching.ids, matching.events, moved_share) == ({1: 2, 2: 3}, (("merge", (1, 2), (2,)),), 0)


def test_new_customers_do_not_inherit_a_retired_id():
    matching, _ = match_transitions({(1, 1): 100, (2, 2): 100, (0, 3): 100})
    assert (matching.ids[3], set(matching.events)) == (8, {("birth", (), (8,)), ("retirement", (3,), ())})


def test_reshuffle_counts_as_moved_and_not_as_splits_or_merges():
    _, moved_share = match_transitions({(old, new): 20 for old in (1, 2, 3) for new in (1, 2, 3, 4)})
    assert moved_share > 0.7


def test_adjusted_rand_index_matches_scikit_learn():
    rng = np.random.default_rng(0)
    old_labels = rng.integers(0, 3, 500)
    new_labels = np.where(rng.random(500) < 0.6, old_labels, rng.integers(0, 4, 500))
    counts = build_contingency_table(old_labels, new_labels, range(3), range(4))
    assert compute_adjusted_rand_index(counts) == pytest.approx(adjusted_rand_score(old_labels, new_labels))


def test_name_precedence_is_configured_inherited_generated():
    names = resolve_segment_names(
        {1: "a", 2: "b", 5: "Loyal"}, {1: "Old", 2: "Loyal", 3: "Gone"}, {1: "VIP", 9: "Unknown"}
    )
    assert names == {1: "VIP", 2: "Loyal", 5: "Loyal (5)"}
