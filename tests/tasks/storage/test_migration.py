"""Reading a format-1 file preserves every key and value."""

import json

import pytest

from tasks.storage.data_profile import DataProfile
from tasks.storage.json_record import FORMAT_VERSION
from tasks.storage.run_record import RunRecord
from tests.fixtures.make_format_1 import FIXTURE_DIRECTORY, SETTINGS_BY_FIXTURE

# Written independently of tasks.storage.migration, so that a wrong entry there fails the test.
RUN_RECORD_KEYS = {
    "working_folder": "working_directory",
    "log_gaps": "log_missing_rates",
    "log_tally": "log_statistics",
    "lines": "line_count",
    "zeros": "zero_share",
    "repeated": "duplicate_share",
    "repeated_days": "duplicated_days",
}
DATA_PROFILE_KEYS = {
    "rows": "row_count",
    "missing": "missing_rate",
    "varied": "non_mode_count",
    "zeros": "zero_share",
    "magnitudes": "magnitude_quantiles",
}


@pytest.mark.parametrize("fixture_name", SETTINGS_BY_FIXTURE)
@pytest.mark.parametrize(
    ("file_name", "record_type", "new_keys"),
    [("run.json", RunRecord, RUN_RECORD_KEYS), ("profile.json", DataProfile, DATA_PROFILE_KEYS)],
    ids=["run", "profile"],
)
def test_migration_preserves_every_key_and_value(fixture_name, file_name, record_type, new_keys):
    (path,) = FIXTURE_DIRECTORY.glob(f"{fixture_name}/runs/*/{file_name}")
    expected = json.loads(
        path.read_bytes(), object_pairs_hook=lambda pairs: {new_keys.get(key, key): value for key, value in pairs}
    )
    assert expected["format_version"] == 1
    actual = json.loads(record_type.read_file(path).model_dump_json(exclude_unset=True))
    assert actual == expected | {"format_version": FORMAT_VERSION}
