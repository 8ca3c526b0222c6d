"""Run the steps of a job as Prefect tasks."""

from collections.abc import Callable
from typing import Any

from prefect import State, Task
from prefect.cache_policies import NO_CACHE

from flows.prefect_support.error_masking import mask_errors, unmask_errors
from flows.step_runner import P, StepName, T


class PrefectStepRunner:
    """A `StepRunner` that runs each step as a task, downstream of the previous step's task.

    Arguments and results pass through a closure, because Prefect would traverse or hash every table and model.
    """

    def __init__(self) -> None:
        self._upstream_states: list[State[Any]] = []

    def __call__(self, name: StepName, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        results: list[T] = []

        def run_step() -> None:
            with mask_errors():
                results.append(function(*args, **kwargs))

        run_step.__qualname__ = name  # Prefect derives the task key from this
        task = Task(
            run_step,
            name=name,
            description=function.__doc__,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
            log_prints=False,
        )
        state = task(wait_for=self._upstream_states, return_state=True)
        with unmask_errors():
            state.result()
        self._upstream_states = [state]
        return results[0]
