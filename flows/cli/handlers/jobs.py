"""`emseg run` and `emseg score`."""

from flows.cli.exit_codes import EXIT_HELD_BACK, EXIT_SUCCESS
from flows.cli.progress import add_progress_display
from flows.cli.summaries import print_held_back, print_outcome, print_scoring_result
from flows.launcher import run_flow, treat_sigterm_as_interrupt
from flows.step_runner import JobName, run_directly
from flows.webhook import notify_on_failure
from tasks.infrastructure.garbage_collection import pause_garbage_collection
from tasks.outcome import HeldBack, Outcome, ScoringResult
from tasks.settings import Settings


def run_job(job_name: JobName, settings: Settings, is_direct: bool) -> int:
    """Run a job, directly or as a Prefect flow, print its result, and return the exit code."""
    try:
        if is_direct:
            result = _run_without_prefect(job_name, settings)
        else:
            result = run_flow(job_name, settings, add_progress_display)
    except HeldBack as held_back:
        print_held_back(held_back)
        return EXIT_HELD_BACK
    if isinstance(result, Outcome):
        print_outcome(result, settings.out)
    else:
        print_scoring_result(result)
    return EXIT_SUCCESS


def _run_without_prefect(job_name: JobName, settings: Settings) -> Outcome | ScoringResult:
    with pause_garbage_collection():
        from flows.pipeline import JOBS  # deferred, since `run_flow` imports it while the Prefect server starts

    with treat_sigterm_as_interrupt(), notify_on_failure(job_name, settings):
        return JOBS[job_name](settings, add_progress_display(run_directly))
