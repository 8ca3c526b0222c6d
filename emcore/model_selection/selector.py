"""Selects the segments from the candidates of a sweep.

Real groups are not Gaussian, so the lowest information criterion usually has more components than there are groups,
and a covariance structure that models their shapes. The selection therefore has two stages:

1. Each number of segments gets one *representative*: the fit with the highest *rating*, which combines partition
   quality and criterion. This stage ignores `options.k`, so a fixed `k` gives the segments that a range previews.
2. The first of these rules that applies selects a representative, and supplies the reason:

   a. The data has no cluster structure: one segment.
   b. The optimum consists of well-separated groups: one segment for each.
   c. The criterion has a minimum that the covariance structures and resamples confirm: its count.
   d. The stable representative with the highest score, from its gain, separation, consensus and count.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from emcore.base.options import ModelOptions
from emcore.engine.dataset import Dataset
from emcore.model_selection.candidates import CRITERION_DECIMALS, Candidate
from emcore.model_selection.component_merging import merge_overlapping_components
from emcore.model_selection.criteria import CRITERION_LABELS
from emcore.model_selection.criterion_curve import CriterionCurve
from emcore.model_selection.partition_quality import PartitionQuality, PartitionRater, compute_separation
from emcore.model_selection.stability import Stability, StabilityTest, draw_resamples
from emcore.model_selection.thresholds import DEFAULT_THRESHOLDS, EVALUATION_ROW_COUNT, SelectionThresholds


@dataclass(frozen=True, eq=False)
class SelectorResult:
    """The outcome of `CandidateSelector.select`.

    Attributes
    ----------
    selected : Candidate
    reason : str
        Why it was selected, in full sentences.
    supported_counts : tuple of int
        The smallest and the largest number of segments that the data supports about as well.
    representatives : dict of int to Candidate
        By each allowed number of segments, in ascending order.
    candidates : list of Candidate
        All allowed candidates, followed by a merged one if it is a representative.
    rejection_reasons : dict of Candidate to str
        For each candidate but the selected one.
    qualities : dict of Candidate to PartitionQuality
        For the candidates that competed to be a representative.
    stabilities : dict of Candidate to Stability
        For the candidates that were tested. That of a rejected one may rest on fewer resamples.
    """

    selected: Candidate
    reason: str
    supported_counts: tuple[int, int]
    representatives: dict[int, Candidate]
    candidates: list[Candidate]
    rejection_reasons: dict[Candidate, str]
    qualities: dict[Candidate, PartitionQuality]
    stabilities: dict[Candidate, Stability]


class _Decision(NamedTuple):
    selected: Candidate
    reason: str
    rejection_reasons: dict[int, str]  # by each allowed number of segments
    alternative_counts: tuple[int, ...] = ()  # those that the data supports about as well


class CandidateSelector:
    """Applies the rules of this module to one sweep.

    Parameters
    ----------
    candidates : list of Candidate
        Unmerged. They include one component, and at least one count that `options.k` allows.
    dataset : Dataset
        The rows to which they were fitted.
    options : ModelOptions
    thresholds : SelectionThresholds

    Attributes
    ----------
    evaluation_data : Dataset
        The sample on which candidates are merged and compared.
    """

    def __init__(
        self,
        candidates: list[Candidate],
        dataset: Dataset,
        options: ModelOptions,
        thresholds: SelectionThresholds = DEFAULT_THRESHOLDS,
    ) -> None:
        rng = np.random.default_rng(options.seed)
        self.evaluation_data = dataset.sample_rows(EVALUATION_ROW_COUNT, rng)
        self._resamples = draw_resamples(dataset, rng)
        self._row_count = len(dataset)
        self._options = options
        self._thresholds = thresholds
        self._label = CRITERION_LABELS[options.criterion]
        self._curve = CriterionCurve.from_candidates(candidates, options.criterion)
        min_count, max_count = options.k
        self._counts = [count for count in self._curve.best_by_count if min_count <= count <= max_count]
        self._candidates = [candidate for candidate in candidates if candidate.component_count in self._counts]
        self._rater = PartitionRater(candidates, self.evaluation_data)
        self._stability_tests: dict[Candidate, StabilityTest] = {}  # filled in on demand, as they are expensive

    def select(self) -> SelectorResult:
        """Return the selected candidate, with the reasons that the deciding rule gave."""
        decision = (
            self._try_select_fixed_count()
            or self._try_select_single_segment()
            or self._try_select_distinct_groups()
            or self._try_select_confirmed_minimum()
            or self._select_highest_score()
        )
        selected = decision.selected
        if self._options.min_stability:
            self._get_stability_test(selected).measure_stability()
        counts = [selected.segment_count, *decision.alternative_counts]
        reason = decision.reason
        if selected.is_merged:
            reason += f" The model merges {selected.component_count} overlapping components into these segments."
        if decision.alternative_counts:
            reason += f" The data supports k={min(counts)} to k={max(counts)} about equally well."

        candidates = list(dict.fromkeys([*self._candidates, *self._representatives.values()]))
        rejection_reasons = {
            candidate: self._get_rejection_reason(candidate, decision)
            for candidate in candidates
            if candidate is not selected
        }
        return SelectorResult(
            selected=selected,
            reason=reason,
            supported_counts=(min(counts), max(counts)),
            representatives=self._representatives,
            candidates=candidates,
            rejection_reasons=rejection_reasons,
            qualities=self._rater.qualities,
            stabilities={candidate: test.summarize_refits() for candidate, test in self._stability_tests.items()},
        )

    # Stage 1: one representative for each number of segments.

    @cached_property
    def _representatives(self) -> dict[int, Candidate]:
        representatives = {count: self._select_structure(count) for count in self._counts}
        if self._distinct_groups:
            representatives[self._distinct_groups.segment_count] = self._distinct_groups
        return representatives

    def _select_structure(self, count: int) -> Candidate:
        best_fit = self._curve.best_by_count[count]
        if count == 1 or not self._options.knee:
            return best_fit
        fits = [candidate for candidate in self._candidates if candidate.component_count == count]
        return min([best_fit, *fits], key=lambda fit: (fit.is_degenerate, -self._compute_rating(fit)))

    def _compute_rating(self, candidate: Candidate) -> float:
        quality = self._rater.measure_quality(candidate)
        best_fit = self._curve.best_by_count[candidate.component_count]
        improvement = min(1.0, self._curve.get_relative_improvement(candidate, best_fit))
        rating = self._thresholds.agreement_weight * quality.agreement + quality.separation + quality.balance
        return round(rating + self._thresholds.criterion_weight * improvement, CRITERION_DECIMALS)

    @cached_property
    def _merged_optimum(self) -> Candidate:
        return self._merge(self._curve.optimum, self._thresholds.group_merge_distance_std)

    @cached_property
    def _distinct_groups(self) -> Candidate | None:
        """The optimum with its overlapping components merged, if that gives an allowed number of distinct groups."""
        thresholds = self._thresholds
        groups = self._merged_optimum
        count = groups.segment_count
        separation = compute_separation(groups.predict_probabilities(self.evaluation_data))
        is_distinct = (
            count in self._counts
            and 1 < count <= self._sufficient_count
            and self._curve.get_relative_gain(count) >= thresholds.min_distinct_gain
            and separation >= thresholds.min_distinct_separation
            and self._is_highly_stable(groups)
        )
        return groups if is_distinct else None

    # Stage 2: the number of segments.

    def _try_select_fixed_count(self) -> _Decision | None:
        min_count, max_count = self._options.k
        if min_count < max_count:
            return None
        selected = self._representatives[min_count]
        reason = f"The settings fix k={min_count}. Covariance structure {selected.covariance_type} suits it best."
        return _Decision(selected, reason, {})

    def _try_select_single_segment(self) -> _Decision | None:
        if 1 not in self._counts:
            return None
        curve = self._curve
        if curve.optimum.component_count == 1:
            if any(candidate.is_degenerate and curve.get_improvement(candidate) > 0 for candidate in self._candidates):
                return self._decide_single_segment("every split that fits better has a segment with too few rows")
            return self._decide_single_segment(f"{self._label} is lowest with one component")
        if self._sufficient_count == 1:
            return self._decide_single_segment(f"more components do not improve {self._label} significantly")
        min_gain = self._thresholds.min_log_likelihood_gain_per_row
        # A criterion is -2 ln L.
        if self._options.knee and curve.get_improvement(curve.optimum) < 2 * min_gain * self._row_count:
            cause = f"more components improve the penalized log-likelihood by less than {min_gain} per row"
            return self._decide_single_segment(cause)
        merged = self._merge(curve.optimum, self._thresholds.tail_merge_distance_std)
        if merged.segment_count == 1:
            return self._decide_single_segment("the components of the best fit overlap in a single group")
        return None

    def _try_select_distinct_groups(self) -> _Decision | None:
        groups = self._distinct_groups
        if groups is None:
            return None
        count = groups.segment_count
        reason = f"Selected k={count}, because the fit with the lowest {self._label} has {count} well-separated groups."
        return _Decision(groups, reason, dict.fromkeys(self._counts, f"the data has {count} well-separated groups"))

    def _try_select_confirmed_minimum(self) -> _Decision | None:
        """Trust the criterion where the groups are Gaussian enough, even if they overlap."""
        optimum = self._curve.optimum
        count = optimum.component_count
        if not self._options.knee or count not in self._counts or count == 1:
            return None
        selected = self._representatives[count]
        is_confirmed = (
            count == self._sufficient_count < max(self._curve.best_by_count)
            and self._has_consensus(selected)
            and not self._has_tail(optimum)
            and self._is_highly_stable(selected)
        )
        if not is_confirmed:
            return None
        reason = f"Selected k={count}, which has the lowest {self._label}."
        return _Decision(selected, reason, dict.fromkeys(self._counts, f"higher {self._label}"))

    def _select_highest_score(self) -> _Decision:
        scores = {count: self._compute_score(count) for count in self._counts}
        rejection_reasons: dict[int, str] = {}
        if self._options.knee:
            measure = f"balance of {self._label}, separation and number of segments"
            # The smallest allowed split always competes. One segment is only the last resort.
            limit = max(self._sufficient_count, self._counts[0], 2)
            cause = f"{self._label} is not significantly better than with fewer segments"
            rejection_reasons = {count: cause for count in self._counts if count > limit}
            contenders = [count for count in self._counts if 1 < count <= limit]
            reserves = [count for count in self._counts if limit < count <= self._curve.optimum.component_count]
        else:
            measure = self._label
            contenders, reserves = list(self._counts), []
        ranked = sorted(contenders, key=lambda count: (self._representatives[count].is_degenerate, -scores[count]))

        # A fit that splits a group into its core and its tail is only a last resort.
        preferred = (count for count in ranked if not self._has_tail(self._representatives[count]))
        ordered = chain(preferred, ranked, reserves) if self._options.knee else iter(ranked)
        count = next((count for count in ordered if self._is_eligible(self._representatives[count])), None)
        if count is None and 1 in self._counts:
            return self._decide_single_segment("no split is stable on resamples")
        if count is None:
            count = ranked[0]
            reason = f"Selected k={count}, which has the best {measure}. No allowed k is stable on resamples."
        elif count == ranked[0]:
            reason = f"Selected k={count}, which has the best {measure}."
        else:
            reason = f"Selected k={count}, which has the best {measure} among those with distinct and stable segments."
        if (optimum_count := self._curve.optimum.component_count) != count:
            reason += f" The lowest {self._label} has {optimum_count} components."

        rank = ranked.index(count) if count in ranked else len(ranked)
        # `_get_rejection_reason` overrides this for those that are degenerate or unstable.
        rejection_reasons |= dict.fromkeys(ranked[:rank], "a segment is only the tail of another")
        min_score = scores[count] - self._thresholds.supported_score_margin
        alternatives = tuple(
            other
            for other in ranked[rank + 1 :]
            if scores[other] >= min_score and not self._representatives[other].is_degenerate
        )
        rejection_reasons = dict.fromkeys(self._counts, f"worse {measure}") | rejection_reasons
        return _Decision(self._representatives[count], reason, rejection_reasons, alternatives)

    def _compute_score(self, count: int) -> float:
        gain = self._curve.get_relative_gain(count)
        if count == 1 or not self._options.knee:
            return gain
        thresholds = self._thresholds
        # A merged representative has no quality, but it ends the selection before this is needed.
        representative = self._representatives[count]
        score = gain + thresholds.separation_weight * self._rater.measure_quality(representative).separation
        # Consensus needs several structures, and says nothing against a finer level of distinct groups.
        structure_count = len({candidate.covariance_type for candidate in self._candidates})
        if structure_count > 1 and count >= self._merged_optimum.segment_count and self._has_consensus(representative):
            score += thresholds.consensus_bonus
        return score - thresholds.segment_penalty * max(0, count - thresholds.free_segment_count)

    def _decide_single_segment(self, cause: str) -> _Decision:
        return _Decision(self._representatives[1], f"Found no segments: {cause}.", dict.fromkeys(self._counts, cause))

    def _get_rejection_reason(self, candidate: Candidate, decision: _Decision) -> str:
        count = candidate.segment_count
        if candidate.is_degenerate:
            return "a component has too few rows"
        if count == decision.selected.segment_count:
            return "another fit gives better segments for this k"
        test = self._stability_tests.get(self._representatives[count])
        if test and test.has_failed(self._options.min_stability):
            return f"this k is unstable on resamples (ARI {test.summarize_refits().overall:.2f})"
        return decision.rejection_reasons[count]

    # Measurements that the rules share.

    @cached_property
    def _sufficient_count(self) -> int:
        if not self._options.knee:
            return self._curve.optimum.component_count
        standard_errors = self._thresholds.significance_standard_errors
        return self._curve.find_min_sufficient_count(self.evaluation_data, self._row_count, standard_errors)

    def _merge(self, candidate: Candidate, distance_std: float) -> Candidate:
        """Return `candidate` with its overlapping components merged, or itself if none overlap."""
        if not self._options.merge:
            return candidate
        segments = merge_overlapping_components(
            self.evaluation_data, candidate.m_step, candidate.fit.parameters, distance_std, min_segment_count=1
        )
        merged = replace(candidate, component_segments=segments, merge_distance_std=distance_std)
        return merged if merged.is_merged else candidate

    def _has_consensus(self, candidate: Candidate) -> bool:
        """Return whether the other covariance structures find the same segments with this count."""
        return self._rater.measure_agreement(candidate, max_count_difference=0) >= self._thresholds.min_consensus

    def _has_tail(self, candidate: Candidate) -> bool:
        """Return whether a component of `candidate` is only the tail of another."""
        return self._merge(candidate, self._thresholds.tail_merge_distance_std).is_merged

    def _is_highly_stable(self, candidate: Candidate) -> bool:
        return self._is_eligible(candidate, self._thresholds.high_stability)

    def _is_eligible(self, candidate: Candidate, required_ari: float = 0.0) -> bool:
        """Return whether `candidate` is not degenerate, and reaches `required_ari` and `min_stability`."""
        min_stability = self._options.min_stability
        if candidate.is_degenerate:
            return False
        return not min_stability or self._get_stability_test(candidate).reaches(max(min_stability, required_ari))

    def _get_stability_test(self, candidate: Candidate) -> StabilityTest:
        if candidate not in self._stability_tests:
            test = StabilityTest(candidate, self._resamples, self.evaluation_data, self._options.init)
            self._stability_tests[candidate] = test
        return self._stability_tests[candidate]
