"""The `emseg` command.

The `*_commands` modules only declare the commands. Each command imports its implementation when it runs, so that
`--help` loads no numerical library.
"""

import os
from collections.abc import Sequence

import click

from emcore.base.exceptions import InputError
from flows.cli import campaign_commands, job_commands, run_commands, service_commands
from flows.cli.exit_codes import EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_SUCCESS, EXIT_SYSTEM_ERROR
from flows.cli.terminal import print_error


@click.group(
    commands=[*job_commands.COMMANDS, *campaign_commands.COMMANDS, *run_commands.COMMANDS, *service_commands.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="emseg", message="emseg %(version)s")
def emseg() -> None:
    """Nightly customer segmentation with Gaussian mixture models."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    # After each call, OpenBLAS's threads spin for 2**28 cycles by default, on the cores that the EM kernels need.
    # NumPy reads this exponent when it is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        return int(emseg.main(arguments, "emseg", standalone_mode=False) or EXIT_SUCCESS)
    except click.ClickException as error:
        error.show()
        return EXIT_BAD_INPUT
    except click.Abort:
        print_error("Interrupted.")
        return EXIT_INTERRUPTED
    except InputError as error:
        print_error(f"Error: {error}")
        return EXIT_BAD_INPUT
    except OSError as error:
        print_error(f"Error: {error}")
        return EXIT_SYSTEM_ERROR
    except MemoryError:
        print_error("Error: The machine ran out of memory.")
        return EXIT_SYSTEM_ERROR
