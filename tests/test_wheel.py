"""The wheel holds all that the job needs, outside the checkout."""

import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

from tasks.storage.run_record import RunRecord
from tests.server_helpers import get_last_flow_run

ROOT = Path(__file__).parents[1]
PROJECT_PACKAGES = {"emcore", "tasks", "flows"}
EXTRA_MODULES = {"dask", "deltalake", "distributed", "psycopg", "s3fs"}
DISTRIBUTION_BY_MODULE = {"sklearn": "scikit-learn", "yaml": "pyyaml"}


def test_installed_wheel_runs_demo_as_flow_with_one_task_per_step(tmp_path):
    def run_command(*arguments):
        result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    pip = (sys.executable, "-m", "pip")
    run_command(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", ROOT)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    run_command(*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # Reuse the dependencies. A directory in a .pth file does not add its own editable installs.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run_command(python, "-c", "import emcore; print(emcore.__file__)").startswith(str(packages))

    demo = (ROOT / "data/customers.csv", "--config", ROOT / "data/customers.yaml")
    for shadowing_file in ("tasks.py", "flows.py"):
        (tmp_path / shadowing_file).write_text("raise SystemExit('the wrong module')")
    output = run_command(python.with_name("emseg"), "run", *demo, "--no-track")
    assert "prefect" not in output.lower()
    assert "Flow run" not in output
    state, tasks = get_last_flow_run()
    assert state == "COMPLETED"
    assert tasks >= {*RunRecord.read_file(tmp_path / "out/latest/run.json").timings, "publish", "log_runs"}
    assert "5 customer segments" in (tmp_path / "out/latest/report.html").read_text(encoding="utf-8")


def test_declared_dependencies_equal_imported_libraries():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    nodes = [
        node
        for name in PROJECT_PACKAGES
        for path in (ROOT / name).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules = {name.partition(".")[0] for name in names} - PROJECT_PACKAGES - EXTRA_MODULES - sys.stdlib_module_names
    assert {DISTRIBUTION_BY_MODULE.get(module, module.replace("_", "-")) for module in modules} == declared
