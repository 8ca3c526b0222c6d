"""Match a new model's segments to the previous run's by customer overlap, so that segment ids are stable."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, NamedTuple, Self

import numpy as np

from emcore.base.metrics import Labels, build_contingency_table
from emcore.base.typing import FloatArray, IntArray

EventKind = Literal["birth", "retirement", "split", "merge"]

NO_SEGMENT = 0
"""The previous segment of a customer who had none."""

MIN_OVERLAP_SHARE = 0.4
"""A new segment inherits an id only if the overlap is at least this share of the smaller of the two segments."""

MIN_EXPECTED_OVERLAP_SHARE = 0.01
"""The same limit relative to the expected overlap, so that a segment of new customers inherits no id from a few."""


class MatchingEvent(NamedTuple):
    """A change in the set of segments. `new_ids` are stable ids."""

    kind: EventKind
    old_ids: tuple[int, ...]
    new_ids: tuple[int, ...]


@dataclass(frozen=True)
class SegmentMatching:
    """The result of `match_segments`.

    Attributes
    ----------
    ids : mapping of int to int
        The stable id of each of the new model's segments.
    events : tuple of MatchingEvent
    restored_ids : frozenset of int
        The stable ids that had been retired.
    """

    ids: Mapping[int, int]
    events: tuple[MatchingEvent, ...] = ()
    restored_ids: frozenset[int] = frozenset()

    @property
    def keeps_ids(self) -> bool:
        """Whether every segment already has its stable id."""
        return all(local_id == stable_id for local_id, stable_id in self.ids.items())

    @property
    def regrouped_pairs(self) -> set[tuple[int, int]]:
        """The (old id, new id) transitions that a split or a merge accounts for."""
        return {
            (old_id, new_id)
            for _, old_ids, new_ids in self.events
            for old_id in old_ids
            for new_id in new_ids
            if old_id != new_id
        }

    def combine_segments(self, groups: Iterable[Sequence[int]]) -> Self:
        """Merge each group of stable ids into one segment, together with the segments that split from them."""
        ids = dict(self.ids)
        events = list(self.events)
        for group in groups:
            present_ids = tuple(sorted(set(group) & set(ids.values())))
            splits = [event for event in events if event.kind == "split" and event.old_ids[0] in group]
            merged_ids = set(present_ids).union(*(split.new_ids for split in splits))
            ids = {
                local_id: min(merged_ids) if stable_id in merged_ids else stable_id
                for local_id, stable_id in ids.items()
            }
            if present_ids:
                events = [event for event in events if event not in splits]
            if len(present_ids) > 1:
                events.append(MatchingEvent("merge", present_ids, present_ids[:1]))
        return replace(self, ids=ids, events=tuple(events))

    def compute_moved_share(self, old_labels: Labels, new_labels: Labels) -> float:
        """Return the share of previously assigned customers who changed segment, other than by a split or a merge.

        Both arrays have shape (n_rows,) and contain stable ids.
        """
        assigned_mask = old_labels != NO_SEGMENT
        moved_mask = assigned_mask & (old_labels != new_labels)
        for old_id, new_id in self.regrouped_pairs:
            moved_mask &= (old_labels != old_id) | (new_labels != new_id)
        return float(moved_mask.sum() / max(assigned_mask.sum(), 1))


def match_segments(
    old_labels: Labels,
    new_labels: Labels,
    old_ids: Sequence[int],
    new_ids: Sequence[int],
    max_used_id: int,
    restored_ids: Mapping[int, int] | None = None,
) -> SegmentMatching:
    """Assign stable ids so that as many customers as possible keep their segment id.

    Parameters
    ----------
    old_labels, new_labels : ndarray of shape (n_rows,)
        Each customer's previous segment, or `NO_SEGMENT`, and segment under the new model.
    old_ids, new_ids : sequence of int
        The segment ids of the two models, in ascending order.
    max_used_id : int
        Unmatched segments get ids above this.
    restored_ids : mapping of int to int, optional
        The retired ids that some of `new_ids` get instead.
    """
    from scipy.optimize import linear_sum_assignment

    restored_ids = restored_ids or {}
    counts = build_contingency_table(old_labels, new_labels, [NO_SEGMENT, *old_ids], new_ids)
    overlaps = counts[1:]
    # The number of returning customers in each new segment if new customers were distributed proportionally.
    expected_sizes = counts.sum(axis=0) * overlaps.sum() / counts.sum()
    min_overlaps = np.maximum(
        MIN_OVERLAP_SHARE * np.minimum.outer(overlaps.sum(axis=1), overlaps.sum(axis=0)),
        MIN_EXPECTED_OVERLAP_SHARE * expected_sizes,
    )
    scores = np.where(overlaps >= min_overlaps, overlaps, 0)
    scores[:, np.isin(new_ids, list(restored_ids))] = 0
    inherited_ids = {
        new_ids[new_index]: old_ids[old_index]
        for old_index, new_index in zip(*linear_sum_assignment(scores, maximize=True), strict=True)
        if scores[old_index, new_index]
    }
    unused_ids = count(max_used_id + 1)
    stable_ids = [inherited_ids.get(segment) or restored_ids.get(segment) or next(unused_ids) for segment in new_ids]
    unmatched_indices = [index for index, segment in enumerate(new_ids) if segment not in inherited_ids]
    events = _detect_events(overlaps, expected_sizes, old_ids, stable_ids, unmatched_indices)
    return SegmentMatching(dict(zip(new_ids, stable_ids, strict=True)), events, frozenset(restored_ids.values()))


def _detect_events(
    overlaps: IntArray,
    expected_sizes: FloatArray,
    old_ids: Sequence[int],
    stable_ids: Sequence[int],
    unmatched_indices: Sequence[int],
) -> tuple[MatchingEvent, ...]:
    """Classify each unmatched new segment as a split or a birth, and each old one as a merge or a retirement."""
    events = []
    splits: dict[int, list[int]] = {}
    for index in unmatched_indices:
        sources = overlaps[:, index]
        if _has_majority(sources) and sources.sum() >= expected_sizes[index] / 2:
            splits.setdefault(old_ids[int(sources.argmax())], []).append(stable_ids[index])
        else:
            events.append(MatchingEvent("birth", (), (stable_ids[index],)))

    merges: dict[int, list[int]] = {}
    for old_id, destinations in zip(old_ids, overlaps, strict=True):
        if old_id in stable_ids or old_id in splits:
            continue
        if _has_majority(destinations):
            merges.setdefault(stable_ids[destinations.argmax()], []).append(old_id)
        else:
            events.append(MatchingEvent("retirement", (old_id,), ()))

    for old_id, part_ids in splits.items():
        events.append(MatchingEvent("split", (old_id,), tuple(sorted({old_id, *part_ids} & set(stable_ids)))))
    for new_id, part_ids in merges.items():
        events.append(MatchingEvent("merge", tuple(sorted({new_id, *part_ids} & set(old_ids))), (new_id,)))
    return tuple(events)


def _has_majority(counts: IntArray) -> bool:
    return bool(2 * counts.max() > counts.sum())
