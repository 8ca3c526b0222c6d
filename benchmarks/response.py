"""Mixtures of regressions beside R's flexmix, on the same synthetic data with the same K and number of starts.

Both are evaluated by one formula: the log-likelihood of the outcome given the predictors. flexmix gates by a
multinomial logit, and emseg by Gaussians. Each time is the best of three, and leaves out start-up and compiling.
"""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

from emcore import Segmenter
from emcore.base.typing import FloatArray, IntArray

CASES = [(2_000, 2, 2), (5_000, 3, 4)]
"""Rows, segments, predictors."""
INIT_COUNT = 5
REPEAT_COUNT = 3

FLEXMIX_SCRIPT = """
suppressMessages(library(flexmix))
given <- commandArgs(TRUE); setwd(given[1]); rows <- read.csv("rows.csv"); set.seed(0)
terms <- setdiff(names(rows), "y")
gate <- if (given[3] == "gated") FLXPmultinom(reformulate(terms)) else FLXPconstant()
seconds <- Inf
for (i in seq_len(as.integer(given[5]))) seconds <- min(seconds, system.time(
  fit <- stepFlexmix(reformulate(terms, "y"), data = rows, k = as.integer(given[2]), nrep = as.integer(given[4]),
                     concomitant = gate, verbose = FALSE, control = list(minprior = 0, iter.max = 1000))
)[["elapsed"]])
write.csv(t(parameters(fit)), "lines.csv", row.names = FALSE)
write.csv(prior(fit, rows), "priors.csv", row.names = FALSE)
cat(seconds)
"""


@dataclass(frozen=True)
class RegressionFit:
    coefficients: FloatArray  # (k, 1 + predictors)
    deviations: FloatArray  # (k,)
    priors: FloatArray  # (n, k): each segment's probability given the predictors
    seconds: float


def make_regression_data(
    row_count: int, k: int, predictor_count: int, is_gated: bool
) -> tuple[pd.DataFrame, IntArray, FloatArray]:
    rng = np.random.default_rng(0)
    labels, coefficients = rng.integers(k, size=row_count), rng.normal(0, 2, (k, 1 + predictor_count))
    x = rng.normal(size=(row_count, predictor_count))
    offsets = rng.normal(0, 1.5, (k, predictor_count))
    if is_gated:
        x += offsets[labels]
    y = coefficients[labels, 0] + (coefficients[labels, 1:] * x).sum(axis=1) + rng.normal(size=row_count)
    return pd.DataFrame(x).add_prefix("x").assign(y=y), labels, coefficients


def fit_emseg(frame: pd.DataFrame, k: int, response: str) -> RegressionFit:
    seconds = []
    for _ in range(1 + REPEAT_COUNT):
        start_time = perf_counter()
        model = Segmenter(outcome="y", response=response, k=k, n_init=INIT_COUNT, min_stability=0).fit(frame)
        seconds.append(perf_counter() - start_time)
    table = model.coefficients()
    coefficients, deviations = (table[name].to_numpy().reshape(k, -1) for name in ("coefficient", "residual_sd"))
    return RegressionFit(coefficients, deviations[:, 0], model.predict_proba(frame.drop(columns="y")), min(seconds[1:]))


def fit_flexmix(frame: pd.DataFrame, k: int, response: str) -> RegressionFit:
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(Path(directory, "rows.csv"), index=False)
        Path(directory, "fit.R").write_text(FLEXMIX_SCRIPT)
        command = ["Rscript", Path(directory, "fit.R"), directory, *map(str, (k, response, INIT_COUNT, REPEAT_COUNT))]
        seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
        coefficients, priors = (pd.read_csv(Path(directory, name)).to_numpy() for name in ("lines.csv", "priors.csv"))
    return RegressionFit(coefficients[:, :-1], coefficients[:, -1], priors, seconds)


def evaluate_fit(
    result: RegressionFit, frame: pd.DataFrame, labels: IntArray, coefficients: FloatArray
) -> dict[str, str]:
    fitted = result.coefficients[:, 0] + frame.drop(columns="y").to_numpy() @ result.coefficients[:, 1:].T
    density = result.priors * norm.pdf(frame[["y"]].to_numpy(), fitted, result.deviations)
    errors = abs(result.coefficients[:, None] - coefficients).max(axis=2)
    return {
        "Log-likelihood per row": f"{np.log(density.sum(axis=1)).mean():.4f}",
        "ARI": f"{adjusted_rand_score(labels, density.argmax(axis=1)):.3f}",
        "Worst coefficient error": f"{errors[linear_sum_assignment(errors)].max():.3f}",
        "Seconds": f"{result.seconds:.2f}",
    }


def main() -> None:
    if not shutil.which("Rscript"):
        raise SystemExit("This needs R with flexmix: on Debian, the package r-cran-flexmix.")
    table = []
    for row_count, k, predictor_count in CASES:
        for response in ("classic", "gated"):
            frame, labels, coefficients = make_regression_data(row_count, k, predictor_count, response == "gated")
            for fit in (fit_emseg, fit_flexmix):
                case = {
                    "Rows": f"{row_count:,}",
                    "K": str(k),
                    "Predictors": str(predictor_count),
                    "Form": response,
                    "Fitted by": fit.__name__.removeprefix("fit_"),
                }
                table.append(case | evaluate_fit(fit(frame, k, response), frame, labels, coefficients))
    for cells in (table[0], ["---"] * len(table[0]), *(record.values() for record in table)):
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
