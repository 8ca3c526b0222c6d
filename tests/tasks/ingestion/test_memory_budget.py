import pandas as pd
import pytest
from pydantic import ValidationError

from tasks.config.input import InputSettings
from tasks.ingestion import read_input
from tests.pipeline_helpers import make_customers, make_orders


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "log.csv"])
def test_table_does_not_depend_on_the_memory_budget(name, tmp_path, monkeypatch, collect_rows):
    monkeypatch.setattr("tasks.ingestion.source.BATCH_CELLS", 16 * 200)
    monkeypatch.setattr("tasks.ingestion.formats.delimited.BLOCK_CHARACTERS", 20_000)
    path = tmp_path / name
    order_columns = {"date": "day", "amount": "paid"} if name == "log.csv" else {}
    frame = make_orders() if order_columns else make_customers()
    if name == "t.jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    settings = InputSettings(input=path, id="id", **order_columns)
    spilled = collect_rows(read_input(settings.model_copy(update={"memory": 0})))
    pd.testing.assert_frame_equal(spilled, collect_rows(read_input(settings)))


def test_memory_setting_requires_a_unit():
    assert InputSettings(memory="8 GB").memory == 8 * 10**9
    with pytest.raises(ValidationError, match="unit"):
        InputSettings(memory="8")
