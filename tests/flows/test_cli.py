import subprocess
import sys

import pandas as pd
import pytest
import yaml

from flows.cli import emseg as command_group
from flows.cli import main
from tasks.settings import Settings
from tests.pipeline_helpers import FAST_SETTINGS, make_customers, make_orders


@pytest.fixture
def run_cli(job, capsys, monkeypatch):
    """Return a function that runs a command in the job's directory, and returns its exit code and output."""
    monkeypatch.chdir(job.out.parent)
    (job.out.parent / "config.yaml").write_text(yaml.safe_dump(FAST_SETTINGS | {"id": "id"}))

    def run_command(command_line):
        exit_code = main(command_line.split())
        return exit_code, "".join(capsys.readouterr())

    return run_command


RUN_COMMAND = "run input.parquet --config config.yaml --direct"
SCORE_COMMAND = "score new.parquet --to scores/{as_of}.parquet --as-of 2024-06-01 --direct"


def test_run_prints_columns_reason_segments_and_paths(run_cli, job):
    make_customers().rename(columns={"spend": "[red]\x1b[2J"}).assign(flat=1).to_parquet(job.input)
    exit_code, output = run_cli(f"{RUN_COMMAND} --set names.1=[b]VIP --set max-iter=500")
    run = job.store.get_latest()
    assert (exit_code, run.settings["max_iter"]) == (0, 500)
    for text in ("[red]\\x1b[2J", "not fitted", run.k_reason, "[b]VIP", "44.4%", "out/latest/report.html"):
        assert text in output


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("run --direct", "input"),
        ("run nothing.csv --direct", "nothing.csv"),
        (f"{RUN_COMMAND} --k many", "neither a number"),
        (f"{RUN_COMMAND} --feature a", "--features"),
        (f"{RUN_COMMAND} --set tol", "NAME=VALUE"),
        (f"{RUN_COMMAND} --out config.yaml", "output directory"),
        (f"{RUN_COMMAND} --suite none.json", "cannot be read"),
        ("score input.parquet --direct", "--to"),
        ("score input.parquet --direct --to input.parquet", "is the input"),
        ("score input.parquet --direct --to out/latest/assignments.parquet", "is immutable"),
        ("score input.parquet --direct --to x.parquet --out empty", "Nothing is published"),
        ("status --max-age 24", "not an age"),
        ("compare zzz", "No run"),
        ("rollback", "comes before"),
        ("explain nobody", "nobody"),
    ],
)
def test_bad_input_exits_with_code_2(run_cli, published, command_line, message):
    exit_code, output = run_cli(command_line)
    assert (exit_code, message in output) == (2, True), output


def test_held_back_run_exits_with_code_3_and_appears_in_status(run_cli, published):
    make_customers().replace({"id": {"0-1": "0-2"}}).to_parquet(published.input)
    exit_code, output = run_cli(RUN_COMMAND)
    assert (exit_code, "'0-2' is on 2 rows" in output, "--accept-change" in output) == (3, True, False)
    assert "was held back" in run_cli("status")[1]


def test_status_exits_with_code_4_when_overdue(run_cli, published):
    command_lines = ["status --max-age 26h", "status --max-age 0s", "status --out empty"]
    assert [run_cli(command_line)[0] for command_line in command_lines] == [0, 4, 4]


def test_history_reflects_compared_runs_after_rollback(run_cli, published):
    first_run_id = published.store.get_latest().run_id
    published.run(make_customers((240, 180, 120, 77)), seed=3, run_name="second")
    table = [command_line.split() for command_line in run_cli(f"compare {first_run_id} second")[1].splitlines()]
    for row in (
        ["seed", "0", "3"],
        ["k", "3", "4"],
        ["not", "in", "A", "0", "0", "0", "77"],
        ["2", "0", "180", "0", "0"],
    ):
        assert row in table
    assert run_cli("rollback")[0] == 0
    assert published.read_table("segments").run_id[0] == first_run_id
    *_, older, newer = run_cli("history")[1].splitlines()
    assert ("latest" in older, "rolled back" in newer, "Segment 4 is new" in newer) == (True, True, True)


def test_score_reproduces_published_assignments(run_cli, published):
    make_customers()[::-7].to_parquet("new.parquet")
    assert run_cli(SCORE_COMMAND)[0] == 0
    scored = pd.read_parquet("scores/2024-06-01.parquet").set_index("id")
    assert scored.segment.equals(published.read_segments()[::-7])


def test_score_requires_id_column_only_if_specified(run_cli, published):
    make_customers().drop(columns="id").to_parquet("new.parquet")
    assert run_cli(f"{SCORE_COMMAND} --id id")[0] == 2
    exit_code, output = run_cli(SCORE_COMMAND)
    assert (exit_code, '"row", instead of an id' in output) == (0, True)
    assert pd.read_parquet("scores/2024-06-01.parquet").segment.tolist() == published.read_segments().tolist()


def test_score_suggests_as_of_when_dates_have_aged(run_cli, job):
    job.run(
        make_customers().assign(seen=lambda frame: pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index % 60, "D")),
        k=3,
    )
    command_line = "score input.parquet --to scores.parquet --direct"
    exit_code, output = run_cli(command_line)
    assert (exit_code, "as of 2024-05-02" in output, "--as-of" in output) == (3, True, True)
    assert run_cli(f"{command_line} --as-of 2024-05-02")[0] == 0


def test_score_aggregates_order_log_with_published_settings(run_cli, job):
    job.run(make_orders(), date="day", amount="paid", k=2, as_of="2024-06-01")
    job.input.rename("new.parquet")
    assert run_cli(SCORE_COMMAND)[0] == 0
    assert pd.read_parquet("scores/2024-06-01.parquet").set_index("id").segment.equals(job.read_segments())


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda frame: frame.drop(columns="spend"),
        lambda frame: frame.assign(spend=frame.spend * 100),
        lambda frame: frame.assign(spend=None),
    ],
)
def test_score_holds_back_incompatible_rows(run_cli, published, corrupt):
    corrupt(make_customers()).to_parquet("new.parquet")
    exit_code, output = run_cli(SCORE_COMMAND)
    assert (exit_code, '"spend"' in output, (published.out.parent / "scores").exists()) == (3, True, False)


def test_explain_defaults_to_input_of_run(run_cli, published):
    exit_code, output = run_cli("explain 1-3")
    assert (exit_code, published.store.get_latest().segments[1].name in output) == (0, True)


def test_explain_resolves_relative_input_from_another_directory(run_cli, job, monkeypatch):
    job.run(make_customers(), input="input*.parquet", k=3)
    monkeypatch.chdir(job.out)
    exit_code, output = run_cli("explain 1-3 --out .")
    assert (exit_code, "is in segment 2," in output) == (0, True)


def test_init_prints_runnable_config(run_cli, job):
    make_customers().to_parquet(job.input)
    (job.out.parent / "generated.yaml").write_text(run_cli("init input.parquet --id id")[1], encoding="utf-8")
    assert run_cli("run --config generated.yaml --k 3 --set figures=no --direct --no-track")[0] == 0


def test_run_options_are_named_after_settings():
    names = {parameter.name for parameter in command_group.commands["run"].params}
    assert names - set(Settings.model_fields) == {"config", "extra_settings", "direct"}


@pytest.mark.parametrize(
    ("command_line", "heavy_modules"),
    [
        ("--help", {"numpy", "pandas", "pydantic"}),
        (
            "score input.parquet --to s.parquet --direct",
            {"sklearn", "scipy.stats", "scipy.optimize", "great_expectations", "mlflow", "prefect", "matplotlib"},
        ),
        (
            "run input.parquet --out no_checks --direct --no-track --set k=3 --set figures=false",
            {"sklearn", "great_expectations", "mlflow", "prefect", "matplotlib"},
        ),
    ],
)
def test_command_imports_no_library_that_it_does_not_use(published, command_line, heavy_modules):
    script = "import sys, flows.cli; assert flows.cli.main(sys.argv[1:]) == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, *command_line.split()]
    process = subprocess.run(command, cwd=published.out.parent, capture_output=True, text=True, check=True)
    assert not heavy_modules & set(process.stdout.splitlines()[-1].split())
