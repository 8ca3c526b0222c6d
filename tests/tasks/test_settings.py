import re
from datetime import date, timedelta
from pathlib import Path

import pytest

from emcore.base.exceptions import InputError
from tasks.config.gates import parse_duration
from tasks.settings import Settings, load_settings


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(text, **overrides):
        (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return load_settings(tmp_path / "config.yaml", overrides)

    return write_and_load


def test_flags_override_the_config_file(load_yaml):
    settings = load_yaml("k: 2-4\npca: yes\nn-init: 3\nnames: {1: a, 2: b}", k="5", pca=None, names={"2": "c"})
    assert (settings.k, settings.pca, settings.n_init, settings.names) == ((5, 5), True, 3, {1: "a", 2: "c"})


def test_yaml_scalars_are_not_implicitly_typed(load_yaml):
    settings = load_yaml("features: [no, 010, 1.50, 2024-01-01]\nid: on\ntol: 1e-4\nlabels:")
    assert (settings.features, settings.id, settings.tol) == (("no", "010", "1.50", "2024-01-01"), "on", 1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_itr: 5", 'Did you mean "max_iter"'),
        ("scale: robusto", "Setting \"scale\": Input should be 'robust'"),
        ("columns: {age: years}", 'Setting "columns.age"'),
        ("k: [1, 2", "not valid YAML"),
        ("k: 2\nk: 3", 'line 2.*"k" is duplicated'),
        ("- k", "must be a mapping"),
        ("max_age: 3", "not an age"),
        ("names: {1: a, 2: a}", "same name"),
        ("webhook: ftp://user:hunter2@host", "must start with http"),
    ],
)
def test_invalid_config_raises_a_one_line_error(load_yaml, text, message):
    with pytest.raises(InputError, match=message) as raised:
        load_yaml(text)
    assert "\n" not in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_missing_config_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        load_settings(tmp_path / "none.yaml", {})


def test_as_of_placeholders_are_expanded():
    settings = Settings(
        input="{as_of:%Y/%m}/{x}-{as_of}.csv", to="{as_of}.parquet", as_of="2024-03-09"
    ).expand_date_placeholders()
    assert (settings.input, settings.to) == ("2024/03/{x}-2024-03-09.csv", Path("2024-03-09.parquet"))
    assert Settings(input="{as_of}.csv").expand_date_placeholders().as_of == date.today()
    assert Settings(input="log.csv").expand_date_placeholders().as_of is None


def test_order_log_keeps_its_last_date_as_the_default_as_of():
    today = date(2024, 1, 6)
    order_columns = {"id": "id", "date": "day", "amount": "paid"}
    assert Settings(input="table.csv").with_default_as_of(today).as_of == today
    assert Settings(input="{as_of}.csv", **order_columns).with_default_as_of(today).as_of == today
    assert Settings(input="log.csv", **order_columns).with_default_as_of(today).as_of is None


def test_scoring_inherits_the_input_settings():
    stored = Settings(input="a.xlsx", id="who", sheet="2", decimal=",", as_of="2024-01-01").model_dump(mode="json")
    same, other = (Settings(input=name, decimal=".").inherit_input_settings(stored) for name in ("b.xlsx", "b.csv"))
    assert (same.id, same.sheet, same.decimal, same.as_of) == ("who", "2", ".", None)
    assert (other.id, other.sheet) == ("who", None)


def test_durations_are_parsed():
    assert (parse_duration("26h"), parse_duration("1.5d")) == (timedelta(hours=26), timedelta(hours=36))


def test_manual_lists_exactly_the_settings():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == sorted(Settings.model_fields)
