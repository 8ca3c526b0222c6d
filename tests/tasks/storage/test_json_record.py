import json

import pytest
from pydantic import ValidationError

from emcore.base.exceptions import InputError
from tasks.storage.data_profile import ColumnBaseline
from tasks.storage.json_record import FORMAT_VERSION, DamagedFileError
from tasks.storage.run_record import RunRecord
from tests.fixtures.make_format_1 import FIXTURE_DIRECTORY

(RECORD_PATH,) = FIXTURE_DIRECTORY.glob("order_log/runs/*/run.json")


def test_constructor_rejects_unknown_field():
    with pytest.raises(ValidationError, match="magnitudes"):
        ColumnBaseline(missing_rate=0, magnitudes=(1, 2, 3))


def test_replace_rejects_unknown_field():
    record = RunRecord.read_file(RECORD_PATH)
    assert record.replace(k=7).k == 7
    with pytest.raises(TypeError, match="RunRecord has no field notes"):
        record.replace(notes=())


def test_file_with_unmigrated_keys_is_damaged(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(json.loads(RECORD_PATH.read_bytes()) | {"format_version": FORMAT_VERSION}))
    with pytest.raises(DamagedFileError):
        RunRecord.read_file(path)


def test_file_with_newer_format_is_not_damaged(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps({"format_version": FORMAT_VERSION + 1, "new_key": 1}))
    with pytest.raises(InputError, match="Upgrade emseg") as raised:
        RunRecord.read_file(path)
    assert not isinstance(raised.value, DamagedFileError)
