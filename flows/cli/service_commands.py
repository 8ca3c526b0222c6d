"""The commands that run a server until they are interrupted."""

from typing import Any

import click

from flows.cli import options
from flows.cli.options import build_settings, parse_overrides

_PORT_RANGE = click.IntRange(1, 65535)


@click.command("schedule")
@click.option("--cron", default="0 2 * * *", show_default=True, help="The schedule, as a cron expression.")
@click.option("--timezone", default="UTC", show_default=True, help="The time zone of --cron and of the as-of date.")
@click.option("--port", type=_PORT_RANGE, default=4200, show_default=True, help="The port of a local Prefect server.")
@options.store_options
@options.input_options
@options.fit_options
def schedule_command(cron: str, timezone: str, port: int, **flags: Any) -> None:
    """Run on a schedule. Starts a Prefect server if none is configured."""
    from flows.deployment import serve_deployments

    serve_deployments(flags["config"], parse_overrides(flags), cron, timezone, port)


@click.command("ui")
@click.option("--port", type=_PORT_RANGE, default=5000, show_default=True, help="The port, on the loopback interface.")
@options.store_options
def ui_command(port: int, **flags: Any) -> None:
    """Serve the MLflow UI for the runs in the output directory."""
    from tasks.tracking.ui import open_ui

    settings = build_settings(flags)
    open_ui(settings, settings.out, port)


COMMANDS = (schedule_command, ui_command)
