"""The interface through which a job runs its steps: directly, or as Prefect tasks."""

from collections.abc import Callable
from time import perf_counter
from typing import Literal, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

JobName = Literal["segment", "score"]

StepName = Literal[
    "read",
    "fit_topics",
    "look_back",
    "validate",
    "prepare",
    "sweep",
    "final_fit",
    "trace_customers",
    "choose_model",
    "assign",
    "audit",
    "measure_change",
    "forecast",
    "write_handoff",
    "write_history",
    "write_topics",
    "report",
    "open_run",
    "publish",
    "log_runs",
    "deliver",
    "read_like",
    "check_input",
    "write_scores",
]
"""These are public, and independent of the functions' names: they are the keys of `timings` in run.json, the MLflow
metrics `seconds/<step>`, and the Prefect task names."""


class StepRunner(Protocol):
    """Call `function(*args, **kwargs)` as the step `name`, and return its result."""

    def __call__(self, name: StepName, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...


StepRunnerWrapper = Callable[[StepRunner], StepRunner]


def run_directly(name: StepName, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a step as a plain function call."""
    return function(*args, **kwargs)


def record_timings(run_step: StepRunner, timings: dict[str, float]) -> StepRunner:
    """Return a runner that calls `run_step` and stores each step's duration in `timings`, in seconds by step name."""

    def run_timed_step(name: StepName, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        start_time = perf_counter()
        result = run_step(name, function, *args, **kwargs)
        timings[name] = round(perf_counter() - start_time, 3)
        return result

    return run_timed_step
