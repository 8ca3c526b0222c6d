"""The commands that operate on stored runs."""

from typing import Any

import click

from flows.cli import options
from flows.cli.options import build_settings


@click.command("status")
@click.option("--max-age", metavar="AGE", help="Exit with code 4 if the latest run is older than this, such as 26h.")
@options.store_options
def status_command(max_age: str | None, **flags: Any) -> int:
    """Show the published run, and any runs held back since."""
    from flows.cli.handlers.status import print_status

    return print_status(build_settings(flags).out, max_age)


@click.command("history")
@options.store_options
def history_command(**flags: Any) -> None:
    """List the runs, oldest first."""
    from flows.cli.handlers.history import print_history

    print_history(build_settings(flags).out)


@click.command("compare")
@click.argument("a")
@click.argument("b", default="latest")
@options.store_options
def compare_command(a: str, b: str, **flags: Any) -> None:
    """Compare the settings, metrics and assignments of two runs.

    A and B are run ids, substrings of run ids, run names or "latest".
    """
    from flows.cli.handlers.comparison import print_comparison

    print_comparison(build_settings(flags).out, a, b)


@click.command("rollback")
@click.argument("run_selector", metavar="[RUN]", required=False)
@options.store_options
@options.deliver_to_option
def rollback_command(run_selector: str | None, **flags: Any) -> None:
    """Republish an earlier run: by default, the one before the latest."""
    from flows.cli.handlers.publication import roll_back_run

    settings = build_settings(flags)
    roll_back_run(settings.out, run_selector, settings.deliver_to)


@click.command("deliver")
@options.store_options
@options.deliver_to_option
def deliver_command(**flags: Any) -> None:
    """Copy the published runs to the destination, such as after a failed copy."""
    from flows.cli.handlers.publication import deliver_published_runs

    settings = build_settings(flags)
    deliver_published_runs(settings.out, settings.deliver_to)


COMMANDS = (status_command, history_command, compare_command, rollback_command, deliver_command)
