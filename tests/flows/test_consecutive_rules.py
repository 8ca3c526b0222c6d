"""Business rules and their warnings in consecutive runs."""

import pytest

from emcore.base.exceptions import InputError
from emcore.model.warning_codes import WARNING_MESSAGES
from tests.pipeline_helpers import make_customers

BIG_SPEND_RULES = {"Big": {"members": {"spend": {"min": 28}}}}


def test_change_of_k_is_reported_only_by_the_run_that_fits_from_scratch(job):
    first = job.run(make_customers(), rules=BIG_SPEND_RULES, as_of="2024-05-01").record
    second = job.run(make_customers(), rules=BIG_SPEND_RULES, as_of="2024-05-02").record
    assert first.warnings == ("The rules and known members changed the number of segments from 3 to 4.",)
    assert (second.origin, second.k, second.warnings) == ("incumbent", 4, ())


def test_retired_segment_returns_with_its_members_and_its_warning_ends(job):
    rules = {"Big": {"members": {"spend": {"min": 36}}}}
    for day, has_members in enumerate([True, False, False, True], 1):
        frame = make_customers()
        frame.loc[240:245, "spend"] += 10 * has_members
        record = job.run(frame, rules=rules, as_of=f"2024-05-0{day}").record
        assert ("Big" in {segment.name for segment in record.segments}) == has_members
        assert sum("has no members" in warning for warning in record.warnings) == (not has_members)


def test_mean_bound_that_k_has_no_room_to_enforce_warns_while_it_is_violated(job, tmp_path):
    frame = make_customers(sizes=(240,))
    shifted = frame.assign(spend=frame.spend - 0.5)
    settings = {"rules": {"All": {"mean": {"spend": {"min": 19.75}}}}, "k": 1}
    warnings = [
        job.run(rows, as_of=f"2024-05-0{day}", **settings).record.warnings
        for day, rows in enumerate([frame, shifted, frame], 1)
    ]
    assert warnings == [(), (WARNING_MESSAGES["mean_out_of_bounds"],), ()]
    with pytest.raises(InputError, match="cannot be met with K = 1"):
        job.run(shifted, out=tmp_path / "first-run", **settings)
