"""The warnings that describe the latest fit only. They are stored as codes, and every refit replaces them."""

from typing import Literal

WarningCode = Literal["not_converged", "mean_out_of_bounds"]

WARNING_MESSAGES: dict[WarningCode, str] = {
    "not_converged": "EM did not converge within `max_iter` iterations. Increase `max_iter` or `tol`.",
    "mean_out_of_bounds": (
        "A segment's mean violates a bound in `rules`, and there is no unrestricted segment for the rows that would"
        " have to leave it. Fit from scratch, with `fresh` and a `k` that allows another segment."
    ),
}
