import numpy as np
import pandas as pd
import pytest
import yaml

from emcore import InputError, load
from flows.cli import main
from tasks.commands.explain_customer import explain_customer
from tests.knowledge_helpers import (
    REGRESSION_COEFFICIENTS,
    TOPICS,
    make_comments,
    make_partial_labels,
    make_regression_data,
)
from tests.pipeline_helpers import FAST_SETTINGS, make_customers


@pytest.fixture
def run_cli(job, monkeypatch):
    """Return a function that runs a command on a frame with the given settings, and returns its exit code."""
    monkeypatch.chdir(job.out.parent)

    def run_command(command_line, frame, **settings):
        frame.to_csv("input.csv", index=False)
        (job.out.parent / "job.yaml").write_text(yaml.safe_dump(FAST_SETTINGS | {"id": "id"} | settings))
        return main([*command_line.split(), "input.csv", "--config", "job.yaml", "--direct"])

    return run_command


def read_report(job):
    return (job.out / "latest" / "report.html").read_text("utf-8")


def get_groups(frame):
    return frame.id.str[0].astype(int).to_numpy()


def test_rules_labels_weights_and_keywords_persist_over_two_runs(run_cli, job):
    rules = {"<Big>": {"members": {"Spend": {"min": 28.5}}, "mean": {"visits": {"max": 19.8}}}}
    settings = {"rules": rules, "known": "Tier", "weight": "n", "text": "note"}
    for day in (1, 2):
        frame = make_customers()
        frame["spend"] += 0.02 * day
        frame = frame.assign(
            tier=make_partial_labels(get_groups(frame), {2: "Gold"}), note=make_comments(get_groups(frame))
        )
        frame["n"] = 2 + (get_groups(frame) == 2)
        assert run_cli(f"run --as-of 2024-05-0{day}", frame, **settings) == 0
        names = job.read_table("assignments").segment_name
        big_members = frame[names == "<Big>"]
        assert big_members.spend.min() >= 28.5
        assert 19.7 < big_members.visits.mean() <= 19.8
        assert (names[get_groups(frame) == 2] == "Gold").all()
    assert job.store.get_latest().origin == "incumbent"
    assert job.read_table("keywords").groupby("segment").keyword.agg(set)[2] >= set(TOPICS[2])
    np.testing.assert_allclose(
        job.read_table("segments").weighted_size, frame.n.groupby(job.read_segments().to_numpy()).sum()
    )
    assert set(job.read_table("candidate_keywords").k) == {1, 2, 3, 4, 5}
    assert job.read_table("known_members")[["segment", "known_share", "agreement"]].to_numpy().tolist() == [[2, 0.1, 1]]
    cost = job.store.get_latest().metrics[f"rule_cost/segment_{job.read_table('business_rules').segment[0]}"]
    assert cost > 0
    for text in (
        "&lt;Big&gt;",
        "100% of members comply",
        "To keep the mean within its bounds",
        f"{cost:.3f}",
        "by n",
        "Known members",
        "wedding",
    ):
        assert text in read_report(job)
    assert "known member" in explain_customer(job.out / "latest", "2-0")

    new_customers = make_customers(seed=1)
    assert run_cli("score --to new.parquet", new_customers) == 0
    assert 28.5 <= new_customers.spend[pd.read_parquet("new.parquet").segment_name == "<Big>"].min() < 28.6


def test_rule_applies_to_segment_with_its_name(published):
    rules = {"Core": {"members": {"spend": {"min": 18}}}}
    run = published.run(rules=rules, names={3: "Core"}).record
    assert load(published.out / "latest" / "model.json").anchors_ == {3: "Core"}
    assert (run.k, run.segments[2].name) == (3, "Core")


def test_new_known_label_gets_segment(job):
    frame = make_customers()
    job.run(frame.assign(tier=make_partial_labels(get_groups(frame), {2: "Gold"})), known="tier", as_of="2024-05-01")
    run = job.run(
        frame.assign(tier=make_partial_labels(get_groups(frame), {1: "Iron", 2: "Gold"})), known="tier"
    ).record
    assert [segment.name for segment in run.segments[1:]] == ["Iron", "Gold"]
    assert any("new labels: Iron" in warning for warning in run.warnings)
    with pytest.raises(InputError, match='"tier" is not in'):
        job.run(frame, known="tier", as_of="2024-05-03")


def test_combine_persists_until_removed_and_then_restores_former_id(run_cli, published):
    combined_name = " + ".join(segment.name for segment in published.store.get_latest().segments[1:])
    for day, flags, origin, event_count in ((2, "", "incumbent", 1), (4, "--fresh", "fresh", 0)):
        assert run_cli(f"run --as-of 2024-05-0{day} --set combine=2+3 {flags}", make_customers(seed=day)) == 0
        run = published.store.get_latest()
        assert (run.origin, run.k, run.n_components, len(run.events)) == (origin, 2, 3, event_count)
        assert published.get_segments_by_group() == {0: {1}, 1: {2}, 2: {2}}
        assert run.segments[1].name == combined_name
    assert "segments 2 and 3" in read_report(published)
    assert run_cli("run --as-of 2024-05-05", make_customers()) == 0
    assert published.get_segments_by_group() == {0: {1}, 1: {2}, 2: {3}}
    assert published.store.get_latest().segments[1].name != combined_name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"combine": [[2, 9]]}, "highest segment id is 3"),
        ({"combine": [2, 3]}, "such as 2+4"),
        ({"rules": {"Big": {"members": {"spend": {"mni": 1}}}}}, '"rules.Big.members.spend"'),
        ({"rules": {"Big": {"members": {"spend": {"min": 99}}}}}, "cannot be met"),
        ({"weight": "id"}, "no other role"),
    ],
)
def test_invalid_business_knowledge_is_rejected(run_cli, capsys, settings, message):
    assert run_cli("run", make_customers(), **settings) == 2
    assert message in " ".join("".join(capsys.readouterr()).split())


def test_outcome_model_persists_over_two_runs_and_scores_rows_without_outcome(run_cli, job):
    for day in (1, 2):
        frame = make_regression_data(seed=day, age_gap=25)[0].rename_axis("id").reset_index()
        assert run_cli(f"run --as-of 2024-05-0{day} --set outcome=Sales", frame) == 0
    assert job.store.get_latest().origin == "incumbent"
    table = job.read_table("coefficients")
    assert "Regression coefficients for Sales" in read_report(job)
    assert table[table.term == "price"].coefficient.tolist() == pytest.approx(REGRESSION_COEFFICIENTS[:, 1], abs=0.1)

    assert run_cli("score --to new.parquet", frame.drop(columns="sales")) == 0
    expected = pd.read_parquet("new.parquet").expected_outcome
    pd.testing.assert_series_equal(expected, job.read_table("assignments").expected_outcome)


def test_mean_bound_adds_and_removes_segment_for_excluded_customers(job):
    baseline = make_customers()
    settings = {"rules": {"Big": {"mean": {"spend": {"min": 28.7}}}}, "k": "3-4"}
    group_mask = baseline.id.str.startswith("1").to_numpy()
    for day, frame in enumerate([baseline, baseline.assign(spend=baseline.spend - 0.6 * group_mask), baseline], 1):
        job.run(frame, as_of=f"2024-05-0{day}", **settings)
        names = set(job.read_table("assignments").segment_name[group_mask])
        assert names == ({"Big", "Like Big, but not eligible"} if day == 2 else {"Big"})
