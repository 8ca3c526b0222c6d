import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("package", ["flows", "tasks.tracking"])
def test_import_disables_telemetry_before_any_library_loads(package):
    code = f"""import os, sys, {package}
print(os.environ["MLFLOW_DISABLE_TELEMETRY"], os.environ["DO_NOT_TRACK"], {{"mlflow", "prefect"}} & set(sys.modules))"""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_DISABLE_TELEMETRY"}
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=environment | {"DO_NOT_TRACK": "mine"}, text=True
    )
    assert output.split() == ["true", "mine", "set()"]
