"""Deployments on a real server, run by a process worker."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
import yaml

from emcore.base.exceptions import InputError
from flows.deployment import serve_deployments
from tasks.infrastructure.sockets import bind_loopback_socket
from tasks.storage.run_store import RunStore
from tests.server_helpers import (
    BIN_DIRECTORY,
    FAST_SETTINGS,
    find_free_port,
    is_listening,
    make_customers,
    query_prefect_database,
    request_prefect_api,
    start_process,
    wait_for_page,
    wait_until,
)

ROOT = Path(__file__).parents[3]


def test_cron_triggers_run_and_prefect_yaml_deploys(tmp_path):
    """Both share one server and one worker, whose startup takes most of the time."""
    (tmp_path / "data").mkdir()
    make_customers().to_csv(tmp_path / "data/customers.csv", index=False)
    (tmp_path / "data/customers.yaml").write_text(yaml.safe_dump(FAST_SETTINGS))
    port = find_free_port()
    api_url = f"http://127.0.0.1:{port}/api"
    environment = os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "1", "PWD": str(tmp_path)}

    def post_request(path, **body):
        return request_prefect_api(f"{api_url}/{path}", body)

    def list_finished_runs(deployment):
        finished = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        return post_request("flow_runs/filter", flow_runs=finished, deployments={"id": {"any_": [deployment["id"]]}})

    command = ["schedule", "data/customers.csv", "--config", "data/customers.yaml", "--no-track", "--port", port]
    with start_process("emseg", *command, "--cron", "0 2 29 2 *", cwd=tmp_path, env=environment) as scheduler:
        wait_for_page(scheduler, port, "/api/health")
        (nightly,) = wait_until(
            lambda: [deployment for deployment in post_request("deployments/filter") if deployment["schedules"]],
            scheduler,
        )
        assert nightly["parameters"]["timezone"] == "UTC"
        assert nightly["global_concurrency_limit"]["limit"] == 1

        # Deploy prefect.yaml to the same worker, then add modules that would shadow emseg's in the working directory.
        project = (
            (ROOT / "prefect.yaml").read_text().replace("    name: emseg", f"    name: {nightly['work_pool_name']}")
        )
        (tmp_path / "prefect.yaml").write_text(project.replace("0 2 * * *", "0 2 29 2 *"))
        deploy_command = [BIN_DIRECTORY / "prefect", "--no-prompt", "deploy", "--all"]
        subprocess.run(deploy_command, cwd=tmp_path, env=environment | {"PREFECT_API_URL": api_url}, check=True)
        for file_name in ("tasks.py", "flows.py"):
            (tmp_path / file_name).write_text("raise SystemExit('the wrong module')")

        # Set the cron to 3 seconds from now. Repeat if that time passes before the scheduler polls.
        def trigger_cron():
            trigger_time = datetime.now(UTC) + timedelta(seconds=3)
            url = f"{api_url}/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}"
            request_prefect_api(url, {"schedule": {"cron": f"{trigger_time:%M %H * * * %S}"}}, "PATCH")
            post_request(f"deployments/{nightly['id']}/schedule")
            return post_request(
                "flow_runs/filter",
                flow_runs={
                    "expected_start_time": {"before_": trigger_time.isoformat()},
                    "deployment_id": {"any_": [nightly["id"]]},
                },
            )

        wait_until(trigger_cron, scheduler)
        (run,) = wait_until(lambda: list_finished_runs(nightly), scheduler)
        assert (run["state_type"], run["auto_scheduled"]) == ("COMPLETED", True), run["state"]["message"]
        published = pd.read_parquet(tmp_path / "out/latest/assignments.parquet")

        deployments_by_name = {deployment["name"]: deployment for deployment in post_request("deployments/filter")}
        assert deployments_by_name["nightly"]["schedules"][0]["schedule"]["timezone"] == "UTC"
        assert deployments_by_name["nightly"]["global_concurrency_limit"]["limit"] == 1
        post_request(
            f"deployments/{deployments_by_name['on-demand']['id']}/create_flow_run", parameters={"as_of": "2024-01-02"}
        )
        (run,) = wait_until(lambda: list_finished_runs(deployments_by_name["on-demand"]), scheduler)
        assert run["state_type"] == "COMPLETED", run["state"]["message"]
        assert pd.read_parquet(tmp_path / "out/scores/2024-01-02.parquet").segment.equals(published.segment)

        # Stop the schedule while a run waits for the output directory's lock.
        with RunStore(tmp_path / "out").acquire_lock():
            blocked_run_id = post_request(f"deployments/{deployments_by_name['nightly']['id']}/create_flow_run")["id"]
            state_query = "select state_type from flow_run where id = ?"
            wait_until(lambda: query_prefect_database(state_query, blocked_run_id) == [("RUNNING",)], scheduler)
            scheduler.terminate()
            assert scheduler.wait(timeout=300) == 0
    assert not is_listening(port)
    assert query_prefect_database(state_query, blocked_run_id) == [("CRASHED",)]
    assert query_prefect_database("select sum(active_slots) from concurrency_limit_v2") == [(0,)]
    assert query_prefect_database("select paused from deployment where id = ?", nightly["id"]) == [(True,)]


@pytest.mark.parametrize(
    ("overrides", "cron", "timezone", "message"),
    [
        ({}, "0 2 * * *", "UTC", "no input to schedule"),
        ({"input": "a.csv"}, "nightly", "UTC", "not a cron"),
        ({"input": "a.csv"}, "0 2 * * *", "Mars/Olympus", "not a time zone"),
        ({"input": "http://ann:hunter2@127.0.0.1:1/a.csv"}, "0 2 * * *", "UTC", "config file"),
        ({"input": "a.csv"}, "0 2 * * *", "UTC", "--port"),
    ],
)
def test_invalid_schedule_is_rejected(overrides, cron, timezone, message):
    with bind_loopback_socket(0) as occupied_socket, pytest.raises(InputError, match=message):
        serve_deployments(None, overrides, cron, timezone, occupied_socket.getsockname()[1])
