"""The gates that compare an input with the parent run, or with the current date."""

import json
import os
from datetime import datetime

import pandas as pd
import pytest

from tasks.outcome import HeldBack
from tests.pipeline_helpers import make_customers, make_orders

LOG_SETTINGS = {"date": "day", "amount": "paid", "k": 2, "as_of": None}


def run_held_back(job, frame=None, **settings):
    """Run `job`, and return the (name, column) of each failed gate in its run.json."""
    previous_run = job.store.get_latest()
    with pytest.raises(HeldBack) as raised:
        job.run(frame, **settings)
    stored = json.loads((raised.value.outcome.folder / "run.json").read_bytes())
    assert (stored["status"], job.store.get_latest()) == ("held_back", previous_run)
    return [(gate["name"], gate["column"]) for gate in stored["gates"]]


@pytest.mark.parametrize(
    ("corrupt", "expected_gate"),
    [
        (lambda f: f.drop(columns="visits"), ("lost_column", "visits")),
        (lambda f: f.assign(spend=f.spend * 100), ("changed_unit", "spend")),
        (lambda f: f.assign(spend=f.spend.mask(f.index % 3 == 0)), ("missing_values", "spend")),
        (lambda f: f.assign(spend="unknown amount"), ("changed_type", "spend")),
        (lambda f: f.assign(spend=0), ("one_value", "spend")),
        (lambda f: f.assign(spend=f.spend.mask(f.index % 5 < 2, 0)), ("filled_in", "spend")),
        (lambda f: f.assign(spend=f.spend.mask(f.index % 5 < 2, -1)), ("filled_in", "spend")),
        (lambda f: f[:300], ("fewer_rows", None)),
        (lambda f: f.assign(id=f.id.replace("0-1", "0-2")), ("duplicate_ids", "id")),
    ],
)
def test_corrupt_input_is_held_back(published, corrupt, expected_gate):
    assert run_held_back(published, corrupt(make_customers(seed=1))) == [expected_gate]


def test_absent_column_fails_only_if_it_is_a_feature(job):
    settings = {"features": "spend,visits", "exclude": "tenure"}
    job.run(make_customers(), **settings)
    assert run_held_back(job, make_customers().drop(columns="visits"), **settings) == [("lost_column", "visits")]
    for seed in (1, 2):
        assert job.run(make_customers(seed=seed).drop(columns="tenure"), **settings).record.origin == "incumbent"


def test_growth_passes_with_headers_in_another_case(published):
    frame = make_customers((300, 220, 150), seed=1).set_index("id").mul(1.05).rename(columns=str.upper).reset_index()
    assert published.run(frame).record.origin == "incumbent"


def test_accepted_unit_change_fits_a_new_model_with_the_same_ids(published):
    frame = make_customers(seed=1)
    run = published.run(frame.assign(spend=frame.spend * 100), accept_change=True).record
    assert (run.origin, run.metrics["moved_share"], run.accepted[0].column) == ("fresh", 0, "spend")


def test_accepting_a_change_waives_neither_validation_nor_convergence(job):
    assert run_held_back(job, make_customers().assign(id="same"), accept_change=True) == [("duplicate_ids", "id")]
    assert run_held_back(job, make_customers(), k=5, max_iter=2, tol=0, accept_change=True) == [("not_converged", None)]
    assert not (job.out / "latest").exists()


def test_table_is_stale_if_its_content_or_its_file_is_old(published):
    assert run_held_back(published, as_of="2024-05-04", max_age="2d") == [("stale_data", None)]
    published.build_settings(make_customers(seed=1))
    os.utime(published.input, (0, datetime(2024, 4, 20).timestamp()))
    assert run_held_back(published, max_age="2d") == [("stale_data", None)]
    assert published.run(max_age="2w").is_latest


def test_corrupt_order_log_is_held_back(job):
    log = make_orders()
    job.run(log, **LOG_SETTINGS | {"as_of": "2024-02-01"})
    assert job.run(**LOG_SETTINGS).is_latest  # Three months later, every sum has grown
    assert run_held_back(job, **LOG_SETTINGS, max_age="3d") == [("stale_data", None)]
    assert run_held_back(job, log.assign(paid=log.paid * 100), **LOG_SETTINGS) == [("changed_unit", "paid")]
    assert run_held_back(job, log.assign(paid=log.paid.mask(log.index % 3 == 0)), **LOG_SETTINGS) == [
        ("missing_values", "paid")
    ]
    assert run_held_back(job, log[::2], **LOG_SETTINGS | {"as_of": "2024-05-01"}) == [("fewer_rows", None)]
    assert run_held_back(job, log[:-200], **LOG_SETTINGS) == [("earlier_end", None)]
    assert run_held_back(job, log.assign(paid=log.paid.mask(log.index % 5 < 2, 0)), **LOG_SETTINGS) == [
        ("filled_in", "paid")
    ]
    assert run_held_back(job, log[~log.day.between("2024-02-01", "2024-02-07")], **LOG_SETTINGS) == [
        ("missing_period", None)
    ]
    last_week_in_cents = log.assign(paid=log.paid.mask(log.day > "2024-04-22", log.paid * 100))
    assert run_held_back(job, last_week_in_cents, **LOG_SETTINGS) == [("changed_unit", "paid")]
    assert run_held_back(job, log.assign(id=log.id.mask(log.id % 8 == 0, 8)), **LOG_SETTINGS) == [("shared_id", "id")]
    assert run_held_back(job, pd.concat([log, log[:-30]]), **LOG_SETTINGS) == [("repeated_orders", None)]
    duplicated_log = pd.concat([log, log[log.day == log.day.mode()[0]]])
    assert run_held_back(job, duplicated_log, **LOG_SETTINGS) == [("repeated_day", None)]
    job.run(**LOG_SETTINGS, accept_change=True)
    assert job.run(duplicated_log[1:], **LOG_SETTINGS).is_latest


def test_first_order_log_may_duplicate_many_lines_but_not_all(job):
    log = make_orders().assign(order=lambda f: f.index)
    assert run_held_back(job, pd.concat([log, log]), **LOG_SETTINGS, order="order") == [("repeated_orders", None)]
    half_duplicated = pd.concat([log, log[::2]])  # these could be order totals, repeated on each line
    assert run_held_back(job, half_duplicated, **LOG_SETTINGS, order="order") == [("repeated_orders", None)]
    assert job.run(**LOG_SETTINGS, order="order", amount_per="line").is_latest


def test_zeros_fail_in_existing_rows_but_not_in_new_rows(job):
    frame = make_customers().assign(member=lambda f: (f.index % 3 > 0) * 1, refunds=lambda f: f.spend * (f.index % 2))
    job.run(frame, k=3)
    corrupt = frame.assign(**{name: frame[name].mask(frame.index % 5 < 2, 0) for name in ("member", "refunds")})
    assert run_held_back(job, corrupt, k=3) == [("filled_in", "member"), ("filled_in", "refunds")]
    new_customers = frame.assign(id=frame.id + "x", member=0, refunds=0.0)
    assert job.run(pd.concat([frame, new_customers]), k=3).is_latest


def test_future_order_does_not_set_the_as_of(job):
    log = make_orders()
    log.loc[0, "day"] = datetime(datetime.now().year + 18, 1, 1)
    assert run_held_back(job, log, **LOG_SETTINGS) == [("future_orders", "day")]
    assert job.run(**LOG_SETTINGS | {"as_of": "2024-04-29"}).is_latest


def test_moves_caused_by_new_orders_are_not_a_mass_migration(job):
    log = make_orders()
    job.run(log, **LOG_SETTINGS)
    previous_segments = job.read_segments()
    # A third of the customers place an order that is large enough to change their segment, and a small one.
    large_orders = pd.DataFrame({"id": range(0, 200, 2), "day": pd.Timestamp("2024-04-30"), "paid": 1_500.0})
    job.run(pd.concat([log, large_orders, large_orders.assign(paid=1.0)]), **LOG_SETTINGS)
    assert (job.read_segments() != previous_segments).mean() > 0.3


def test_excluding_an_absent_column_passes(published):
    assert published.run(make_customers(seed=1).drop(columns="tenure"), exclude="tenure").is_latest


def test_change_gate_stores_an_expectation_type(published):
    with pytest.raises(HeldBack) as raised:
        published.run(make_customers()[:300])
    assert [gate.expectation for gate in raised.value.gates] == ["expect_column_values_to_be_between"]
