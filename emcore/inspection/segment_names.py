"""Generate short segment names, such as "High spend, recent", that are true of most members."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.inspection.coefficients import generate_response_names
from emcore.inspection.formatting import ColumnLabels
from emcore.inspection.name_phrases import PhraseFormatter
from emcore.inspection.profiles import MIN_NOTABLE_EFFECT, Profiler, select_top_features
from emcore.inspection.traits import Trait, TraitMeter
from emcore.model.fitted_model import FittedModel
from emcore.model.values import adapt_to_values

MAX_CANDIDATE_FEATURES = 12
PREFERRED_FEATURE_COUNT = 3
"""A name starts with one of this many top features, which the segment's card in the report always shows."""
MIN_TRAIT_SHARE = 0.6
MIN_EQUAL_SHARE = 0.75
"""A number is named by its value, as in "no refunds", if this share of the members has that value."""
MIN_JOINT_SHARE = 0.5
"""More than this share of the members has all traits of a name."""
MIN_SECONDARY_SEPARATION = 0.25
MIN_SHARE_DIFFERENCE = 0.3
"""A trait distinguishes two segments if their shares differ by this much."""
MIN_CONSTANT_SEPARATION = 0.9
"""Above this separation, a segment whose quartiles are one integer is named after that integer."""
MAX_NAME_LENGTH = 48
"""A longer name gets no further phrase, unless it needs one to differ from another name."""
MIDDLE_PENALTY = 0.7
PER_WORD_PENALTY = 0.95

NARROWER_RELATIONS = {
    "low": ("very_low", "lower_middle"),
    "middle": ("lower_middle", "upper_middle"),
    "high": ("very_high", "upper_middle"),
}
PHRASE_SEPARATOR = ", "


def suggest_names(model: FittedModel, values: pd.DataFrame) -> dict[int, str]:
    """Return a distinct name for each segment of `model`. `values` is a result of `TableEncoder.parse_values`."""
    segment_ids = model.segments.ids
    if len(segment_ids) == 1:
        return {segment_ids[0]: "All customers"}
    model = adapt_to_values(model)
    names = generate_names(Profiler(values, model.encoder.kinds), model.predict(values), model.options.column_labels)
    if model.encoder.outcome:
        names |= generate_response_names(model)
    return {segment: names.get(segment, f"Segment {segment}") for segment in segment_ids}


def generate_names(
    profiler: Profiler,
    labels: NDArray[Any],
    column_labels: ColumnLabels | None = None,
    profile: pd.DataFrame | None = None,
) -> dict[int, str]:
    """Return a distinct name for each segment that has a distinguishing trait.

    Parameters
    ----------
    profiler : Profiler
    labels : ndarray of shape (n_rows,)
        The segment id of each row of `profiler`.
    column_labels : mapping of str to str, optional
        Display labels by column name.
    profile : DataFrame, optional
        `profiler.compute_profile(labels)`, if the caller has it.
    """
    if profile is None:
        profile = profiler.compute_profile(labels)
    builder = _NameBuilder(TraitMeter(profiler, labels), PhraseFormatter(profiler, column_labels), profile)
    for distinguish in (builder.add_contrasting_trait, builder.narrow_trait, builder.add_comparative):
        # All segments are compared with the names as they were before this step.
        for segment, conflicting_ids in builder.find_conflicts().items():
            distinguish(segment, conflicting_ids)
    return builder.format_names()


class _NameBuilder:
    """Holds the traits of each segment's name. It starts with up to two, and its methods distinguish similar names."""

    def __init__(self, meter: TraitMeter, formatter: PhraseFormatter, profile: pd.DataFrame) -> None:
        self._meter = meter
        self._formatter = formatter
        self._format_phrase = cache(formatter.format_phrase)
        self._profile = profile
        self._candidates: dict[int, dict[Trait, float]] = {}  # the separation of each trait, by rank
        self._features_by_segment: dict[int, list[str]] = {}  # by rank
        top_features = select_top_features(profile, MAX_CANDIDATE_FEATURES)
        for segment, group in groupby(top_features.itertuples(), attrgetter("segment")):
            records = list(group)
            self._features_by_segment[segment] = [record.feature for record in records]
            # "Mid" would contradict a card that says "higher" or "lower", so it is then the last resort.
            middle_records = (record._replace(direction="middle") for record in records)
            candidates = self._select_candidates(records) or self._select_candidates(middle_records)
            if candidates:
                self._candidates[segment] = candidates
        self._traits = {segment: self._select_base_traits(segment) for segment in self._candidates}

    def find_conflicts(self) -> dict[int, list[int]]:
        """Map each segment to the others whose names contain all of its phrases, if there are any."""
        phrases = {segment: set(map(self._format_phrase, traits)) for segment, traits in self._traits.items()}
        conflicts = {
            segment: [other for other in phrases if other != segment and phrases[segment] <= phrases[other]]
            for segment in phrases
        }
        return {segment: others for segment, others in conflicts.items() if others}

    def add_contrasting_trait(self, segment: int, conflicting_ids: list[int]) -> None:
        """Append the trait that the members have, and those of `conflicting_ids` lack, most often."""
        traits = self._traits[segment]
        options = [trait for trait in self._candidates[segment] if self._can_append(segment, traits, trait)]
        if trait := self._select_contrasting(options, segment, conflicting_ids):
            traits.append(trait)

    def narrow_trait(self, segment: int, conflicting_ids: list[int]) -> None:
        """Replace a trait by a narrower one that `conflicting_ids` lack, such as "high" by "very high"."""
        traits = self._traits[segment]
        index_by_option = {
            option: index
            for index, trait in enumerate(traits)
            for option in (Trait(trait.column, relation) for relation in NARROWER_RELATIONS.get(trait.relation, ()))
            if self._holds_jointly(segment, [*traits[:index], option, *traits[index + 1 :]])
        }
        if option := self._select_contrasting(list(index_by_option), segment, conflicting_ids):
            traits[index_by_option[option]] = option

    def add_comparative(self, segment: int, conflicting_ids: list[int]) -> None:
        """Append "lower" or "higher" for the unused number that differs most from all of `conflicting_ids`."""
        traits = self._traits[segment]
        numbers = self._profile[self._profile.kind != "category"]
        effects = numbers.pivot(index="segment", columns="feature", values="effect")
        directions = numbers[numbers.segment == segment].set_index("feature").direction
        margins = {}
        for column, effect in effects.items():
            if not self._has_new_subject(traits, Trait(column, "higher")):
                continue
            # The segment's card compares it with all other rows, and the name must not say the opposite.
            if directions[column] != "low":
                margins[Trait(column, "higher")] = effect[segment] - effect[conflicting_ids].max()
            if directions[column] != "high":
                margins[Trait(column, "lower")] = effect[conflicting_ids].min() - effect[segment]
        if margins and max(margins.values()) > MIN_NOTABLE_EFFECT:
            traits.append(max(margins, key=margins.__getitem__))

    def format_names(self) -> dict[int, str]:
        """Return the names. Those that still have the same phrases are numbered."""
        phrases = {segment: list(map(self._format_phrase, traits)) for segment, traits in self._traits.items()}
        names = {}
        for segment, own_phrases in phrases.items():
            duplicates = [other for other in phrases if set(phrases[other]) == set(own_phrases)]
            suffix = [f"group {duplicates.index(segment) + 1}"] if len(duplicates) > 1 else []
            names[int(segment)] = _capitalize(PHRASE_SEPARATOR.join([*own_phrases, *suffix]))
        return names

    def _select_candidates(self, records: Iterable[Any]) -> dict[Trait, float]:
        """Map the trait of each of one segment's profile `records` that has one to its separation."""
        return {trait: record.separation for record in records if (trait := self._select_trait(record))}

    def _select_trait(self, record: Any) -> Trait | None:
        """Return the first trait of a profile record that is true of enough members."""
        # A name goes to MLflow, so it must not state the value of an individual.
        can_state_value = self._meter.count_rows(record.segment) >= MIN_GROUP_SIZE
        for trait, min_share in _iterate_trait_options(record):
            is_disclosable = can_state_value or trait.relation != "equal"
            if is_disclosable and self._meter.compute_share(trait, record.segment) >= min_share:
                return trait
        return None

    def _select_base_traits(self, segment: int) -> list[Trait]:
        separations = self._candidates[segment]
        top_features = self._features_by_segment[segment][:PREFERRED_FEATURE_COUNT]
        leading = [trait for trait in separations if trait.column in top_features] or list(separations)
        other_mask = np.array(self._meter.segment_ids) != segment
        first = max(leading, key=lambda trait: self._score_trait(trait, segment, other_mask.astype(float)))

        first_length = len(self._format_phrase(first) + PHRASE_SEPARATOR)
        options = [
            trait
            for trait, separation in separations.items()
            if separation >= MIN_SECONDARY_SEPARATION
            and first_length + len(self._format_phrase(trait)) <= MAX_NAME_LENGTH
            and self._can_append(segment, [first], trait)
        ]
        # The second trait is judged mainly against the segments that have the first one too.
        weights = other_mask * (self._meter.compute_shares(first) ** 2 + 0.01)
        return (
            [first, max(options, key=lambda trait: self._score_trait(trait, segment, weights))] if options else [first]
        )

    def _score_trait(self, trait: Trait, segment: int, segment_weights: NDArray[Any]) -> float:
        """Add the separation from all other rows to the contrast with the weighted segments, and favor brevity."""
        other_share = np.average(self._meter.compute_shares(trait), weights=segment_weights)
        score = self._candidates[segment][trait] + self._meter.compute_share(trait, segment) - other_share
        score *= PER_WORD_PENALTY ** len(self._format_phrase(trait).split())
        return float(score * MIDDLE_PENALTY if trait.relation == "middle" else score)

    def _select_contrasting(self, options: list[Trait], segment: int, conflicting_ids: list[int]) -> Trait | None:
        share = self._meter.compute_share
        margins = {
            trait: share(trait, segment) - max(share(trait, other) for other in conflicting_ids) for trait in options
        }
        sufficient = [trait for trait, margin in margins.items() if margin >= MIN_SHARE_DIFFERENCE]
        return max(sufficient, key=margins.__getitem__, default=None)

    def _can_append(self, segment: int, traits: list[Trait], trait: Trait) -> bool:
        return self._has_new_subject(traits, trait) and self._holds_jointly(segment, [*traits, trait])

    def _has_new_subject(self, traits: list[Trait], trait: Trait) -> bool:
        subjects = self._formatter.extract_subjects(trait)
        return all(subjects.isdisjoint(self._formatter.extract_subjects(other)) for other in traits)

    def _holds_jointly(self, segment: int, traits: list[Trait]) -> bool:
        """Use the Bonferroni bound, which holds however the traits depend on each other."""
        return 1 - sum(1 - self._meter.compute_share(trait, segment) for trait in traits) > MIN_JOINT_SHARE


def _iterate_trait_options(record: Any) -> Iterator[tuple[Trait, float]]:
    """Yield the traits that could describe a profile record, best first, each with the share that it requires."""
    if record.kind == "category":
        yield Trait(record.feature, "equal", record.level), MIN_TRAIT_SHARE
        return
    if record.kind == "number" and record.low == record.high and record.low % 1 == 0:
        is_absent = (
            record.low == 0 and record.direction == "low" and not re.search("recency|since", record.feature.lower())
        )
        if is_absent or (record.low != 0 and record.separation > MIN_CONSTANT_SEPARATION):
            yield Trait(record.feature, "equal", record.low), MIN_EQUAL_SHARE
    if record.direction in ("low", "middle", "high"):
        yield Trait(record.feature, record.direction), MIN_TRAIT_SHARE


def _capitalize(name: str) -> str:
    """Capitalize the first word if it is entirely lowercase letters."""
    return re.sub(r"^[a-z]+(?=[ ,-]|$)", lambda match: match.group().capitalize(), name)
