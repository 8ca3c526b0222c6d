"""The commands that read an input."""

from typing import Any

import click

from flows.cli import options
from flows.cli.options import build_settings


@click.command("run")
@options.store_options
@options.input_options
@options.fit_options
@options.single_run_options
@options.accept_change_option
@options.direct_option
def run_command(direct: bool, **flags: Any) -> int:
    """Segment a customer table or an order log, and publish the result."""
    from flows.cli.handlers.jobs import run_job

    return run_job("segment", build_settings(flags), direct)


@click.command("score")
@click.option("--to", metavar="FILE", help="The .parquet, .csv or .xlsx file to write.")
@options.store_options
@options.input_options
@options.accept_change_option
@options.direct_option
def score_command(direct: bool, **flags: Any) -> int:
    """Assign rows with the published model, without refitting."""
    from flows.cli.handlers.jobs import run_job

    return run_job("score", build_settings(flags), direct)


@click.command("init")
@options.input_options
@options.fit_options
def init_command(**flags: Any) -> None:
    """Print a config file for INPUT, with a description of each column."""
    from tasks.commands.generate_config import generate_config

    click.echo(generate_config(build_settings(flags)), nl=False)


@click.command("explain")
@click.argument("customer_id", metavar="ID")
@click.option("--input", metavar="INPUT", help="The input that has the customer's row.  [default: the run's input]")
@click.option("--run", "run_selector", default="latest", metavar="RUN", help="The run to explain.  [default: latest]")
@options.store_options
def explain_command(customer_id: str, run_selector: str, **flags: Any) -> None:
    """Explain why a customer is in their segment."""
    from flows.cli.handlers.explanation import print_explanation

    print_explanation(build_settings(flags).out, run_selector, customer_id, flags["input"])


COMMANDS = (run_command, score_command, init_command, explain_command)
