"""The information criterion as a function of the number of components."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emcore.engine.dataset import Dataset
from emcore.model_selection.candidates import CRITERION_DECIMALS, Candidate, get_best_by_count

MIN_IMPROVEMENT = 1e-9


@dataclass(frozen=True, eq=False)
class CriterionCurve:
    """The lowest criterion of a sweep for each number of components.

    Attributes
    ----------
    criterion : str
    best_by_count : dict of int to Candidate
        In ascending order, from one component.
    optimum : Candidate
        The one with the lowest criterion. Non-degenerate ones take precedence.
    """

    criterion: str
    best_by_count: dict[int, Candidate]
    optimum: Candidate

    @classmethod
    def from_candidates(cls, candidates: list[Candidate], criterion: str) -> Self:
        best_by_count = get_best_by_count(candidates, criterion)
        optimum = min(
            best_by_count.values(),
            key=lambda candidate: (candidate.is_degenerate, round(candidate.criteria[criterion], CRITERION_DECIMALS)),
        )
        return cls(criterion, best_by_count, optimum)

    def get_improvement(self, candidate: Candidate) -> float:
        """Return the decrease of the criterion from one component to `candidate`."""
        baseline = self.best_by_count[min(self.best_by_count)]
        return round(baseline.criteria[self.criterion] - candidate.criteria[self.criterion], CRITERION_DECIMALS)

    def get_relative_improvement(self, candidate: Candidate, reference: Candidate) -> float:
        """Return the improvement of `candidate` as a fraction of that of `reference`, or 0 if it has none."""
        return max(0.0, self.get_improvement(candidate)) / max(self.get_improvement(reference), MIN_IMPROVEMENT)

    def get_relative_gain(self, count: int) -> float:
        """Return the fraction of the optimum's improvement that `count` components achieve."""
        if count not in self.best_by_count:
            return 0.0
        return self.get_relative_improvement(self.best_by_count[count], self.optimum)

    def find_min_sufficient_count(self, evaluation_data: Dataset, row_count: int, standard_errors: float) -> int:
        """Return the smallest count that the optimum does not beat by `standard_errors`, as in Vuong's test.

        `evaluation_data` is a sample of the `row_count` rows on which the criterion was computed.
        """
        optimum_log_density = self.optimum.compute_log_density(evaluation_data)
        for count, candidate in self.best_by_count.items():
            if count < self.optimum.component_count and not candidate.is_degenerate:
                log_ratios = optimum_log_density - candidate.compute_log_density(evaluation_data)
                standard_error = 2 * np.std(log_ratios) * np.sqrt(row_count)
                deficit = self.get_improvement(self.optimum) - self.get_improvement(candidate)
                if deficit < standard_errors * standard_error:
                    return count
        return self.optimum.component_count
