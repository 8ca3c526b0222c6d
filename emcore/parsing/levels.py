"""Match the values of a categorical column to known levels, across equivalent spellings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from emcore.base.exceptions import InputError, Sensitive
from emcore.base.options import ParseOptions
from emcore.parsing.numbers import parse_number_candidates
from emcore.parsing.series import build_categorical, factorize_labels
from emcore.parsing.text import BOOLEAN_WORDS, NA, PLACEHOLDERS, normalize_label
from emcore.parsing.type_inference import REGION_LEVELS

UNFORMATTED_NUMBER_REGEX = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
MISSING_MARKERS = frozenset({NA, *map(normalize_label, PLACEHOLDERS)})


def match_levels(
    column: pd.Series, levels: Iterable[str], parse_options: ParseOptions, has_unlisted_levels: bool = False
) -> pd.Categorical:
    """Return `parse_labels(column)` with each value that denotes one of `levels` spelled as that level.

    A value denotes the level with the same normalized label, or else the same numeric or boolean value.
    Other values are kept, except for missing-value markers that cannot be a level of this column.

    Raises InputError if a value denotes several levels. With `has_unlisted_levels`, such a text value is kept instead,
    because it may be a rare level that `levels` omits.
    """
    level_by_key = {normalize_label(level): level for level in levels}
    if _is_already_matched(column, [level for _, level in sorted(level_by_key.items())]):
        return column.array
    codes, labels = factorize_labels(column, parse_options)
    if not level_by_key:
        return build_categorical(codes, labels)

    key_by_label = {label: normalize_label(label) for label in dict.fromkeys(labels) if label is not None}
    # A parser that returned the number 7 may have read "007", so an equal key does not prove a match.
    is_parsed = pd.api.types.is_numeric_dtype(column.infer_objects() if column.dtype == object else column)
    unproven_keys = [key for key in key_by_label.values() if is_parsed or key not in level_by_key]
    equivalent_keys = _find_equivalent_keys(unproven_keys, list(level_by_key), parse_options)
    missing_markers = _get_missing_markers(list(level_by_key.values()))
    matches: dict[str | None, str | None] = {}
    for label, key in key_by_label.items():
        candidates = equivalent_keys.get(key, [])
        if len(candidates) == 1:
            matches[label] = level_by_key[candidates[0]]
        elif key in level_by_key and not candidates:
            matches[label] = level_by_key[key]
        elif candidates and (is_parsed or not has_unlisted_levels):
            options = " or ".join(f'"{level_by_key[candidate]}"' for candidate in candidates)
            raise InputError(
                f'Column "{column.name}": the value "',
                Sensitive(label),
                '" is ambiguous. It could be the level ',
                Sensitive(options),
                ". Pass the column as text, spelled as in the fitted table.",
            )
        elif key not in missing_markers:
            matches[label] = label
    return build_categorical(codes, [matches.get(label) for label in labels])


def is_missing_marker(level: str) -> bool:
    """Return whether the file reader treats this text as missing in some columns."""
    return normalize_label(level) in MISSING_MARKERS


def _is_already_matched(column: pd.Series, sorted_levels: list[str]) -> bool:
    """Return whether `column` is its own result, as the parsed values that an audit scores many times usually are."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.ordered:
        return False
    if column.dtype.categories.tolist() != sorted_levels:
        return False
    return bool(np.bincount(column.array.codes + 1, minlength=len(sorted_levels) + 1)[1:].all())


def _find_equivalent_keys(keys: list[str], level_keys: list[str], parse_options: ParseOptions) -> dict[str, list[str]]:
    """Return, for each of `keys`, the `level_keys` that have the same numeric or boolean value."""
    numbers = {key: Decimal(key) for key in level_keys if UNFORMATTED_NUMBER_REGEX.fullmatch(key)}
    booleans = {key: Decimal(BOOLEAN_WORDS[key]) for key in level_keys if key in BOOLEAN_WORDS}
    values = numbers | booleans
    # The levels "N" and "S" are not booleans, and neither are 1 and 2.
    is_boolean = set(values.values()) == {0, 1} or (len(level_keys) == 1 and set(values.values()) <= {0, 1})
    # With the levels "yes", "no" and "maybe", numbers could be any coding of the three.
    accepts_digits = is_boolean and len(values) == len(level_keys)

    keys_by_number = _group_by_value(values if accepts_digits else numbers)
    keys_by_boolean = _group_by_value(values)
    matches = {
        key: [level for candidate in sorted(candidates) for level in keys_by_number[candidate]]
        for key, candidates in _parse_numbers(keys if keys_by_number else [], parse_options).items()
    }
    if is_boolean:
        matches |= {key: keys_by_boolean[Decimal(BOOLEAN_WORDS[key])] for key in keys if key in BOOLEAN_WORDS}
    return matches


def _group_by_value(values: dict[str, Decimal]) -> dict[Decimal, list[str]]:
    groups = defaultdict(list)
    for key, value in values.items():
        groups[value].append(key)
    return groups


def _parse_numbers(keys: list[str], parse_options: ParseOptions) -> dict[str, set[Decimal]]:
    """Return the numbers that each key can denote. Unformatted ones are exact, since long codes collide as floats."""
    numbers = {key: {Decimal(key)} for key in keys if UNFORMATTED_NUMBER_REGEX.fullmatch(key)}
    if formatted_keys := [key for key in keys if key not in numbers and key not in BOOLEAN_WORDS]:
        with_point, with_comma = parse_number_candidates(pa.array([key.upper() for key in formatted_keys]))
        conventions = {".": [with_point], ",": [with_comma], None: [with_point, with_comma]}[parse_options.decimal]
        for index, key in enumerate(formatted_keys):
            numbers[key] = {Decimal(str(values[index])) for values in conventions if np.isfinite(values[index])}
    return numbers


def _get_missing_markers(levels: Sequence[str]) -> set[str]:
    """Return the keys that the file reader treats as missing in a column with these levels."""
    keys = [normalize_label(level) for level in levels]
    if all(UNFORMATTED_NUMBER_REGEX.fullmatch(key) and not re.match(r"0\d", key) for key in keys) or set(keys) <= {
        "true",
        "false",
    }:
        return set(MISSING_MARKERS)
    return {NA} if REGION_LEVELS.isdisjoint(levels) else set()
