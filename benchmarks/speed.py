"""Time against other libraries, as ratios in one run. Run it on an idle machine.

python -m benchmarks.speed [--tables DIRECTORY] [PART ...]

The parts are iterations, sweep, defaults, missing, scoring, commands, job and large-job. Each takes under ten minutes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import emcore
from benchmarks import peers, tables
from benchmarks.peers import measure_at_best_thread_count, measure_seconds
from benchmarks.quality import encode_for_baselines
from emcore.base.typing import FloatArray, IntArray
from tasks.infrastructure.telemetry import disable_telemetry

ITERATION_COUNT = 10
COMPONENT_COUNTS = range(1, 11)
EMSEG = str(Path(sys.executable).with_name("emseg"))

Comparison = tuple[str, str, float, float, str]
"""The work, the peer, the peer's seconds, emseg's seconds, and a note on the fit."""


def make_overlapping_groups(n: int, d: int, k: int) -> tuple[FloatArray, IntArray]:
    rng = np.random.default_rng([n, d, k])
    labels_true, X = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5))), rng.normal(size=(n, d))
    for group in range(k):
        transform = np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.uniform(0.5, 1.4, (d, 1))
        X[labels_true == group] = X[labels_true == group] @ transform + rng.normal(0, 3 / d**0.5, d)
    return X, labels_true


def compare_iterations() -> Iterator[Comparison]:
    for n, d, k in [(200_000, 3, 5), (200_000, 8, 6), (200_000, 16, 8), (100_000, 32, 10), (50_000, 64, 16)]:
        X = make_overlapping_groups(n, d, k)[0]
        initial_model = emcore.GaussianMixture(k, max_iter=1, random_state=0).fit(X[:20_000])
        initial = initial_model.weights_, initial_model.means_, initial_model.covariances_
        emseg_seconds = min(peers.time_emseg(X, initial, ITERATION_COUNT) for _ in range(3))
        for name, adapter in peers.get_installed_adapters(d).items():
            peer_seconds = measure_at_best_thread_count(partial(adapter, X, initial, ITERATION_COUNT))
            yield f"{ITERATION_COUNT} EM steps, {n:,} x {d}, K = {k}", name, peer_seconds, emseg_seconds, ""


def time_scikit_learn_sweep(X: FloatArray) -> tuple[float, float]:
    """Return the seconds and the lowest BIC."""
    with peers.limit_threads(peers.select_scikit_learn_thread_count(X)):
        start_time = perf_counter()
        bic = min(GaussianMixture(k, n_init=5, random_state=0).fit(X).bic(X) for k in COMPONENT_COUNTS)
        return perf_counter() - start_time, bic


def compare_sweeps(directory: Path | None) -> Iterator[Comparison]:
    shapes = [(2_000, 6, 4), (100_000, 8, 5), (100_000, 16, 7)]
    arrays = [("Sweep", make_overlapping_groups(*shape)[0]) for shape in shapes]
    if directory:
        air_quality = tables.load_air_quality(directory)
        arrays.append(("Sweep, air quality", encode_for_baselines(air_quality, air_quality)[0]))
    for name, X in arrays:
        run_sweep = partial(emcore.sweep, X, COMPONENT_COUNTS, random_state=0)
        bic = run_sweep().best.bic(X)
        emseg_seconds = measure_seconds(run_sweep)
        peer_seconds, peer_bic = time_scikit_learn_sweep(X)
        # scikit-learn's peak comes at its largest K, whatever the number of steps.
        peer_memory = measure_peak_memory(partial(GaussianMixture(COMPONENT_COUNTS[-1], max_iter=1).fit, X))
        note = f"BIC {bic - peer_bic:+.0f}; {measure_peak_memory(run_sweep) / peer_memory:.2f}x the working memory"
        yield f"{name}, {len(X):,} x {X.shape[1]}", "scikit-learn", peer_seconds, emseg_seconds, note


def measure_peak_memory(workload: Callable[[], object]) -> int:
    tracemalloc.start()
    workload()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def compare_defaults(directory: Path | None) -> Iterator[Comparison]:
    frames = dict(tables.load_speed_tables(directory)) if directory else {}
    frames["synthetic"] = pd.DataFrame(make_overlapping_groups(5_000, 100, 4)[0]).add_prefix("x")
    for name, frame in frames.items():
        emcore.Segmenter(k=2).fit(frame[:200])  # loads the kernels
        emseg_seconds = measure_seconds(partial(emcore.Segmenter().fit, frame))
        peer_seconds, _ = time_scikit_learn_sweep(encode_for_baselines(frame, frame)[0])
        workload = f"`Segmenter`'s defaults, {name}, {len(frame):,} x {frame.shape[1]}"
        yield workload, "scikit-learn's bare sweep", peer_seconds, emseg_seconds, ""


def compare_incomplete_tables() -> Iterator[Comparison]:
    model = emcore.GaussianMixture(8, tol=0, max_iter=20, random_state=0)
    for n, d in [(50_000, 8), (50_000, 16), (5_000, 30)]:
        X = make_overlapping_groups(n, d, 5)[0]
        incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.6, np.nan, X)
        complete_seconds, seconds = (
            min(measure_seconds(partial(model.fit, rows)) for _ in range(2)) for rows in (X, incomplete)
        )
        note = f"{seconds / complete_seconds:.1f}x the time"
        yield f"20 EM steps, 60% missing, {n:,} x {d}", "emseg, none missing", complete_seconds, seconds, note


def compare_missing_values() -> Iterator[Comparison]:
    if not find_spec("stepmix"):
        return
    rng, (X, labels_true) = np.random.default_rng(0), make_overlapping_groups(20_000, 8, 4)
    answers = np.where(rng.random((len(X), 4)) < 0.5, labels_true[:, None], rng.integers(0, 4, (len(X), 4)))
    frame = pd.DataFrame(np.c_[X, answers]).add_prefix("x")
    frame, predictions = frame.mask(rng.random(frame.shape) < 0.15), []
    # StepMix takes missing values only with diagonal covariance, and neither checks stability nor chooses K.
    model = emcore.Segmenter(
        k=4, covariance="diag", min_stability=0, columns=dict.fromkeys(frame.columns[8:], "category")
    )
    model.fit(frame[:500])
    emseg_seconds = measure_seconds(lambda: predictions.append(model.fit(frame).predict(frame)))
    peer_seconds = measure_at_best_thread_count(
        partial(measure_seconds, lambda: predictions.append(peers.fit_stepmix(frame, numeric_column_count=8, k=4)))
    )
    note = "ARI {:.3f} against {:.3f}".format(*(adjusted_rand_score(labels_true, labels) for labels in predictions[:2]))
    yield "Missing values and categories, 20,000 x 12, 5 starts", "StepMix", peer_seconds, emseg_seconds, note


def time_scoring(model: GaussianMixture | emcore.GaussianMixture, rows: FloatArray, repeats: int) -> float:
    return min(measure_seconds(partial(model.predict_proba, rows)) for _ in range(repeats))


def compare_scoring() -> Iterator[Comparison]:
    X = make_overlapping_groups(1_000_000, 16, 8)[0]
    peer, model = (kind(8, max_iter=5).fit(X[:10_000]) for kind in (GaussianMixture, emcore.GaussianMixture))
    for rows, repeats in [(X, 3), (X[:1], 500)]:
        peer_seconds = measure_at_best_thread_count(partial(time_scoring, peer, rows, repeats))
        emseg_seconds = time_scoring(model, rows, repeats)
        yield f"`predict_proba`, {len(rows):,} x 16", "scikit-learn", peer_seconds, emseg_seconds, ""


def time_command(directory: str, *command_line: str) -> float:
    environment = os.environ | {"PREFECT_HOME": f"{directory}/prefect", "PYTHONPATH": str(Path(__file__).parents[1])}
    return measure_seconds(
        lambda: subprocess.run(command_line, cwd=directory, env=environment, capture_output=True, check=True)
    )


def write_table(directory: str, n: int, d: int, k: int) -> str:
    pd.DataFrame(make_overlapping_groups(n, d, k)[0]).add_prefix("x").to_parquet(f"{directory}/{n}.parquet")
    return f"{n}.parquet"


def compare_commands() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        rows = write_table(directory, 1_000, 6, 4)
        time_command(directory, EMSEG, "run", rows, "--direct", "--no-track")
        peer_seconds = min(time_command(directory, sys.executable, "-c", "import sklearn.mixture") for _ in range(3))
        score = ("score", rows, "--to", "scores.parquet", "--direct")
        for workload, command_line in [("`emseg --help`", ("--help",)), ("`emseg score --direct`, 1,000 rows", score)]:
            yield (
                workload,
                "importing `sklearn.mixture`",
                peer_seconds,
                min(time_command(directory, EMSEG, *command_line) for _ in range(3)),
                "",
            )


def compare_jobs(n: int, d: int = 16, k: int = 7) -> Iterator[Comparison]:
    """Each has its Prefect home and MLflow store from an earlier run, as on every night but the first.

    With an id, emseg also imports Great Expectations to check it, and looks up each customer's previous segment.
    """
    with tempfile.TemporaryDirectory() as directory:
        thread_count = peers.select_scikit_learn_thread_count(make_overlapping_groups(n, d, k)[0])
        time_job = partial(time_command, directory, EMSEG, "run", "--fresh", "--accept-change")
        for rows in (write_table(directory, 500, d, k), write_table(directory, n, d, k)):
            with peers.limit_threads(thread_count):
                peer_seconds = time_command(directory, sys.executable, "-m", "benchmarks.baseline_job", rows)
            emseg_seconds = time_job(rows)
            pd.read_parquet(f"{directory}/{rows}").reset_index(names="id").to_parquet(f"{directory}/id-{rows}")
            seconds_with_id = time_job(f"id-{rows}", "--id", "id", "--out", "with-id")
        yield f"The whole job, {n:,} x {d}", "the baseline job", peer_seconds, emseg_seconds, ""
        yield "The same, with `--id`", "the baseline job", peer_seconds, seconds_with_id, ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="the directory of public tables")
    parser.add_argument("parts", nargs="*")
    arguments = parser.parse_args()
    parts = {
        "iterations": compare_iterations,
        "sweep": partial(compare_sweeps, arguments.tables),
        "defaults": partial(compare_defaults, arguments.tables),
        "missing": lambda: chain(compare_incomplete_tables(), compare_missing_values()),
        "scoring": compare_scoring,
        "commands": compare_commands,
        "job": partial(compare_jobs, 2_000),
        "large-job": partial(compare_jobs, 250_000),
    }

    disable_telemetry()
    warnings.simplefilter("ignore")
    print("| Work | Against | Its seconds | emseg's | Faster by | Fit |\n|---|---|--:|--:|--:|---|")
    for name in arguments.parts or parts:
        for workload, peer, peer_seconds, emseg_seconds, note in parts[name]():
            print(
                f"| {workload} | {peer} | {peer_seconds:.3g} | {emseg_seconds:.3g} "
                f"| {peer_seconds / emseg_seconds:.1f}x | {note} |",
                flush=True,
            )
