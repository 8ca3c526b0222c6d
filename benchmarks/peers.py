"""One adapter for each other implementation of EM. None is a dependency of emseg: missing ones are left out.

An adapter takes rows and initial parameters, and times a number of EM iterations with full covariance.
Those built on PyTorch and JAX get float32, and their time excludes compilation.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from emcore.base.typing import FloatArray, IntArray

InitialParameters = tuple[FloatArray, FloatArray, FloatArray]
Adapter = Callable[[FloatArray, InitialParameters, int], float]

THREAD_COUNTS = sorted({1, os.cpu_count() or 1})
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit BLAS, OpenMP and PyTorch, here and in child processes. JAX's pool cannot be resized."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    with threadpool_limits(thread_count), patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, str(thread_count))):
        yield


def measure_at_best_thread_count(measure: Callable[[], float]) -> float:
    """Return the lowest of the seconds that `measure` returns with one thread and with all."""
    seconds = []
    for thread_count in THREAD_COUNTS:
        with limit_threads(thread_count):
            seconds.append(measure())
    return min(seconds)


def select_scikit_learn_thread_count(X: FloatArray) -> int:
    """Return the thread count that fits a short probe fastest, for work that is too long to run twice."""
    from sklearn.mixture import GaussianMixture

    def measure_probe(thread_count: int) -> float:
        probe = GaussianMixture(5, max_iter=5, tol=0, random_state=0)
        with limit_threads(thread_count):
            return min(measure_seconds(lambda: probe.fit(X)) for _ in range(2))

    return min(THREAD_COUNTS, key=measure_probe)


def build_estimator_options(initial: InitialParameters, iteration_count: int) -> dict:
    weights, means, covariances = initial
    initial_options = {"weights_init": weights, "means_init": means, "precisions_init": np.linalg.inv(covariances)}
    return {
        "tol": 0,
        "max_iter": iteration_count,
        "reg_covar": 1e-6,
        "init_params": "random_from_data",
        **initial_options,
    }


def time_emseg(X: FloatArray, initial: InitialParameters, iteration_count: int) -> float:
    from emcore import GaussianMixture

    return measure_seconds(
        lambda: GaussianMixture(len(initial[0]), **build_estimator_options(initial, iteration_count)).fit(X)
    )


def time_scikit_learn(X: FloatArray, initial: InitialParameters, iteration_count: int) -> float:
    from sklearn.mixture import GaussianMixture

    return measure_seconds(
        lambda: GaussianMixture(len(initial[0]), **build_estimator_options(initial, iteration_count)).fit(X)
    )


def time_pomegranate(X: FloatArray, initial: InitialParameters, iteration_count: int) -> float:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    rows, weights, means, covariances = (torch.tensor(part, dtype=torch.float32) for part in (X, *initial))
    components = [Normal(mean, covariance) for mean, covariance in zip(means, covariances, strict=True)]
    model = GeneralMixtureModel(components, priors=weights / weights.sum(), check_data=False)

    def run_iterations() -> None:
        for _ in range(iteration_count):
            model.summarize(rows)
            model.from_summaries()

    return measure_seconds(run_iterations)


def time_gmmx(X: FloatArray, initial: InitialParameters, iteration_count: int) -> float:
    import jax.numpy as jnp
    from gmmx import EMFitter, GaussianMixtureModelJax

    rows, weights, means, covariances = (jnp.asarray(part, jnp.float32) for part in (X, *initial))
    model, fitter = (
        GaussianMixtureModelJax.from_squeezed(means, covariances, weights),
        EMFitter(max_iter=iteration_count, tol=0),
    )
    if fitter.fit(rows, model).n_iter != iteration_count:
        raise RuntimeError("gmmx stopped early.")
    return measure_seconds(lambda: fitter.fit(rows, model).log_likelihood.block_until_ready())


def time_torchgmm(X: FloatArray, initial: InitialParameters, iteration_count: int) -> float:
    """Subtract the time of a one-iteration fit, which is the trainer's start-up and initialization."""
    import torch
    from torchgmm.bayes import GaussianMixture

    rows, means = (torch.tensor(part, dtype=torch.float32) for part in (X, initial[1]))

    def time_fit(expected_count: int) -> float:
        trainer = {"max_epochs": expected_count, "enable_progress_bar": False}
        model = GaussianMixture(
            len(means), covariance_type="full", init_means=means, convergence_tolerance=0, trainer_params=trainer
        )
        elapsed_seconds = measure_seconds(lambda: model.fit(rows))
        if model.num_iter_ != expected_count:
            raise RuntimeError(f"torchgmm took {model.num_iter_} steps, not {expected_count}.")
        return elapsed_seconds

    overhead = min(time_fit(1), time_fit(1))
    return time_fit(iteration_count + 1) - overhead


MCLUST_SCRIPT = """
suppressMessages(library(mclust))
X <- matrix(readBin("X", "double", {n} * {d}), {n}, byrow = TRUE)
z <- unmap(readBin("labels", "integer", {n}))
cat(system.time(fit <- meVVV(X, z, control = emControl(tol = 0, itmax = {steps})))[["elapsed"]])
"""


def time_mclust(X: FloatArray, initial: InitialParameters, iteration_count: int) -> float:
    """It starts from a partition: each row's nearest mean."""
    means = initial[1]
    with tempfile.TemporaryDirectory() as directory:
        X.tofile(Path(directory, "X"))
        (X @ means.T - (means**2).sum(axis=1) / 2).argmax(axis=1).astype(np.int32).tofile(Path(directory, "labels"))
        script = MCLUST_SCRIPT.format(n=len(X), d=X.shape[1], steps=iteration_count).strip().replace("\n", "; ")
        return float(subprocess.run(["Rscript", "-e", script], cwd=directory, capture_output=True, check=True).stdout)


def fit_stepmix(frame: pd.DataFrame, numeric_column_count: int, k: int) -> IntArray:
    """Return the labels for numeric columns followed by integer-coded categories, all with missing values."""
    from stepmix import StepMix

    components = {
        "numbers": {"model": "gaussian_diag_nan", "n_columns": numeric_column_count},
        "categories": {"model": "categorical_nan", "n_columns": frame.shape[1] - numeric_column_count},
    }
    model = StepMix(k, measurement=components, n_init=5, abs_tol=1e-6, random_state=0, progress_bar=0)
    return model.fit(frame.to_numpy()).predict(frame.to_numpy())


def get_installed_adapters(d: int) -> dict[str, Adapter]:
    """Return the adapters by library name. At 64 columns gmmx hangs and mclust takes minutes, so both are omitted."""
    adapters: dict[str, Adapter] = {"pomegranate": time_pomegranate, "gmmx": time_gmmx, "torchgmm": time_torchgmm}
    if d >= 64:
        del adapters["gmmx"]
    installed = {name: adapter for name, adapter in adapters.items() if find_spec(name)}
    if shutil.which("Rscript") and d < 64:
        installed["mclust"] = time_mclust
    return {"scikit-learn": time_scikit_learn} | installed
