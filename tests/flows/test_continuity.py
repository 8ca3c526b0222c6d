import numpy as np
import pandas as pd
import pytest

from tasks.commands.explain_customer import explain_customer
from tasks.outcome import HeldBack
from tests.pipeline_helpers import make_customers

INITIAL_SEGMENTS_BY_GROUP = {0: {1}, 1: {2}, 2: {3}}


def get_events(outcome):
    return [(event.kind, event.before, event.after) for event in outcome.record.events]


def test_unchanged_groups_keep_incumbent_and_record_migrations(published):
    parent = published.store.get_latest()
    frame = make_customers((230, 180, 300), seed=1)
    frame.loc[0, ["spend", "visits", "tenure"]] = [29, 20, 22]
    run = published.run(frame.assign(tenure=frame.tenure + 1).sample(frac=1, random_state=0)).record
    assert (run.origin, run.parent, run.events) == ("incumbent", parent.run_id, ())
    assert [summary.name for summary in run.segments] == [summary.name for summary in parent.segments]

    transition_counts = published.read_table("migrations").fillna(0).set_index(["from", "to"])["count"].to_dict()
    assert transition_counts == {(0, 3): 180, (1, 0): 10, (1, 1): 229, (1, 2): 1, (2, 2): 180, (3, 3): 120}
    previous = published.read_table("assignments").set_index("id").previous_segment
    assert previous[["0-0", "1-5", "2-200"]].tolist() == [1, 2, pd.NA]
    assert run.metrics["moved_share"] == 1 / 530

    drift = published.read_table("drift").query("segment == 2").set_index("feature")
    assert drift.psi["tenure"] > 0.5 > drift.psi["spend"]
    assert drift.current["tenure"] - drift.previous["tenure"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("id_column", ["id", None])
def test_new_group_gets_new_id(job, id_column):
    settings = {"id": id_column, "features": "spend,visits,tenure"}
    job.run(make_customers(), **settings)
    outcome = job.run(make_customers((240, 180, 120, 400)), **settings)
    assert (outcome.record.origin, get_events(outcome)) == ("challenger", [("birth", (), (4,))])
    assert job.read_table("assignments").segment.tolist() == np.repeat([1, 2, 3, 4], [240, 180, 120, 400]).tolist()


def test_retired_id_is_not_reused_after_rollback(published):
    published.run(make_customers((240, 180, 120, 100)))
    assert get_events(published.run(make_customers(), as_of="2024-05-03")) == [("retirement", (4,), ())]
    with published.store.acquire_lock():
        published.store.roll_back(published.store.list_runs()[0].run_id)
    published.run(make_customers((240, 180, 120, 100)), as_of="2024-05-04")
    assert published.get_segments_by_group() == INITIAL_SEGMENTS_BY_GROUP | {3: {5}}


def test_split_and_merge_do_not_count_as_migration(published):
    frame = make_customers()
    split = published.run(frame.assign(tenure=frame.tenure + 12 * (frame.index < 100)), max_moved=0, accept_change=True)
    assert (get_events(split), split.record.metrics["moved_share"]) == ([("split", (1,), (1, 4))], 0)
    assert [gate.name for gate in split.record.accepted] == ["changed_customers"]
    merge = published.run(frame, max_moved=0)
    assert (get_events(merge), merge.record.metrics["moved_share"]) == ([("merge", (1, 4), (1,))], 0)


def test_fresh_fit_keeps_ids_and_user_names(published):
    published.run(make_customers(seed=1), names={3: "VIP"})
    run = published.run(make_customers((240, 180, 500), seed=2), fresh=True).record
    assert (run.origin, run.segments[2].name) == ("fresh", "VIP")
    assert published.get_segments_by_group() == INITIAL_SEGMENTS_BY_GROUP


def test_changed_features_are_matched_on_shared_ids(published):
    frame = make_customers((240, 180, 500)).rename(columns={"spend": "a", "visits": "b"})
    assert published.run(frame, features="a,b").record.origin == "fresh"
    assert published.get_segments_by_group() == INITIAL_SEGMENTS_BY_GROUP


def test_changed_customer_ids_keep_segments_with_warning(published):
    frame = make_customers(seed=1)
    run = published.run(frame.assign(id=frame.id + "x")).record
    assert (published.get_segments_by_group(), run.metrics["joiners"]) == (INITIAL_SEGMENTS_BY_GROUP, 540)
    assert any("ids are not in the input" in warning for warning in run.warnings)


def test_id_with_added_decimal_point_matches_same_customer(job):
    frame = make_customers().assign(id=lambda frame: frame.index)
    job.run(frame, k=3, as_of="2024-05-01")
    outcome = job.run(frame.assign(id=frame.id.map("{}.0".format)), k=3)
    assert (outcome.record.metrics["joiners"], job.read_table("assignments").id[7]) == (0, "7.0")
    assert "is in segment 1," in explain_customer(outcome.folder, "7")


def test_tuning_settings_apply_to_incumbent(published):
    run = published.run(seed=5, ambiguity=1).record
    assignments = published.read_table("assignments")
    assert run.origin == "incumbent"
    assert assignments.ambiguous.equals(assignments.confidence < 1)
    assert assignments.ambiguous.any()


def test_challenger_that_fails_gate_is_only_proposed(published):
    """The new group takes equally from two existing groups, so it is not a split."""
    frame = make_customers((240, 180, 120, 50))
    frame.loc[233:246, ["spend", "visits", "tenure"]] = make_customers((0, 0, 0, 14)).drop(columns="id").to_numpy()
    first_segments = published.read_segments()
    run = published.run(frame, max_moved=0.02).record
    assert (run.origin, run.k, run.proposal.k, run.proposal.gates[0].name) == ("incumbent", 3, 4, "mass_migration")
    assert (published.read_segments()[first_segments.index] != first_segments).mean() <= 0.02
    assert published.run(max_moved=0.02, fresh=True, accept_change=True).record.k == 4


def test_mass_migration_is_held_back_until_accepted(published):
    frame = make_customers()
    frame.loc[:199, ["spend", "visits", "tenure"]] = make_customers((0, 200)).drop(columns="id").to_numpy()
    with pytest.raises(HeldBack, match="would change segment") as held:
        published.run(frame)
    assert (held.value.outcome.folder / "report.html").exists()
    assert published.store.get_latest().sequence == 1
    assert [gate.name for gate in published.run(accept_change=True).record.accepted] == ["mass_migration"]


def test_retry_writes_no_files(published):
    paths_before = sorted(published.out.rglob("*"))
    outcome = published.run(as_of="2024-05-01", run_name="again")
    assert (outcome.is_retry, outcome.is_latest, sorted(published.out.rglob("*"))) == (True, True, paths_before)
    assert not published.run(as_of="2024-05-01", names={1: "VIP"}).is_retry


def test_backfill_shares_segment_ids_and_keeps_latest(published):
    latest = published.store.get_latest()
    outcome = published.run(make_customers((50, 100, 200)), as_of="2024-04-01")
    assert (outcome.record.status, outcome.record.parent, outcome.is_latest) == ("published", None, False)
    assert [summary.size for summary in outcome.record.segments] == [50, 100, 200]
    assert published.store.get_latest() == latest


def test_retention_removes_all_rows_of_earlier_runs(published):
    frame = make_customers(seed=1)
    outcome = published.run(frame, keep=1)
    assert (outcome.record.origin, list((published.out / "runs").iterdir())) == ("incumbent", [outcome.folder])
    assert set(pd.read_feather(outcome.folder / "chosen_on.arrow").spend) == set(frame.spend)


def test_gradually_drifting_group_is_detected_with_keep_1(published):
    """No single run's shift exceeds the margin."""
    frame = make_customers()
    for shift in (1, 2, 3, 4, 5, 6, 7, 8, 9.5, 11):
        run = published.run(frame.assign(tenure=frame.tenure + shift * (frame.index < 100)), keep=1, margin=0.2)
        if run.record.k == 4:
            break
    assert (run.record.origin, shift > 6) == ("challenger", True)


def test_drift_ignores_elapsed_days(job):
    frame = make_customers()
    days = pd.to_timedelta(np.random.default_rng(0).integers(0, 60, len(frame)), "D")

    def measure_drift(as_of, last_join_date):
        run = job.run(frame.assign(joined=pd.Timestamp(last_join_date) - days), k=3, as_of=as_of).record
        return run.metrics.get("drift/joined")

    measure_drift("2024-05-01", "2024-04-30")
    assert measure_drift("2024-05-31", "2024-04-30") < 0.01  # the same dates
    assert measure_drift("2024-06-30", "2024-05-30") < 0.01  # the same ages
    assert measure_drift("2024-07-01", "2024-06-30") > 0.25
