"""Extract the words that distinguish each segment's free text."""

from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.exceptions import require_columns
from emcore.base.typing import BoolArray
from emcore.model.fitted_model import FittedModel
from emcore.model_selection import Selection
from emcore.preprocessing.identifiers import detect_identifier
from emcore.preprocessing.supervision import get_optional_column

MAX_KEYWORDS = 10
MAX_TEXT_ROWS = 50_000
WORD_PATTERN = r"\b[^\W\d_]{2,}\b"
FREQUENCY_TOLERANCE = 1e-9
KEYWORD_DTYPES = {"segment": "int64", "column": "str", "rank": "int64", "keyword": "str", "score": "float64"}


class Keywords:
    """The TF-IDF matrix of a text column, which gives keywords for any grouping of its rows.

    Parameters
    ----------
    texts : Series of shape (n_rows,)
        Free text, which may be missing. A column of identifiers, such as email addresses, has no keywords.
    """

    def __init__(self, texts: pd.Series) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._column_name = str(texts.name)
        self._non_null_mask = texts.notna().to_numpy()
        self._vocabulary = np.empty(0)
        if detect_identifier(self._column_name, texts):  # its words are names or parts of addresses
            return
        vectorizer = TfidfVectorizer(
            token_pattern=WORD_PATTERN, stop_words="english", sublinear_tf=True, min_df=MIN_GROUP_SIZE
        )
        try:
            self._tfidf = vectorizer.fit_transform(texts[self._non_null_mask].astype(str))
        except ValueError:  # no word reaches min_df
            return
        self._vocabulary = vectorizer.get_feature_names_out()
        self._occurrences = self._tfidf.sign()

    def of(self, segments: ArrayLike) -> pd.DataFrame:
        """Return up to ten keywords per segment.

        A word's score is its mean TF-IDF in the segment minus that in the other rows. A word that fewer than five of
        the segment's rows contain is omitted, since it may identify someone.

        Parameters
        ----------
        segments : array-like of shape (n_rows,)
            The integer label of each row.

        Returns
        -------
        DataFrame
            The columns `segment`, `column`, `rank`, `keyword` and `score`.
        """
        labels = np.asarray(segments)[self._non_null_mask]
        records = [
            (segment, self._column_name, rank, word, score)
            for segment in np.unique(labels)
            for rank, (word, score) in enumerate(self._rank_words(labels == segment), 1)
        ]
        return _to_keyword_table(records)

    def _rank_words(self, member_mask: BoolArray) -> list[tuple[str, float]]:
        if not len(self._vocabulary):
            return []
        contrast = np.where(member_mask, 1 / member_mask.sum(), -1 / max((~member_mask).sum(), 1))
        overrepresented_mask = contrast @ self._occurrences > FREQUENCY_TOLERANCE
        reportable_mask = member_mask @ self._occurrences >= MIN_GROUP_SIZE
        scores = np.where(overrepresented_mask & reportable_mask, contrast @ self._tfidf, 0)
        top_indices = np.argsort(-scores, kind="stable")[:MAX_KEYWORDS]
        return [(self._vocabulary[index], scores[index]) for index in top_indices if scores[index] > 0]


def compute_candidate_keywords(
    model: FittedModel, selection: Selection, frame: pd.DataFrame, as_of: date
) -> pd.DataFrame:
    """Return the keywords of the best candidate for each K, whose segments are numbered by size."""
    sample, extractors = _vectorize_text_columns(model, frame)
    tables = [
        extractor.of(labels).assign(k=k)
        for k, labels in selection.predict_labels(sample, as_of).items()
        for extractor in extractors
    ]
    return pd.concat(tables, ignore_index=True)[["k", *KEYWORD_DTYPES]]


def add_keywords(model: FittedModel, frame: pd.DataFrame) -> FittedModel:
    """Return a copy of `model` whose keywords come from `frame`."""
    if not model.options.text:
        return model
    sample, extractors = _vectorize_text_columns(model, frame)
    labels = model.predict(sample)
    keywords: dict[int, dict[str, dict[str, float]]] = {}
    for extractor in extractors:
        for record in extractor.of(labels).itertuples():
            keywords.setdefault(record.segment, {}).setdefault(record.column, {})[record.keyword] = record.score
    return model.replace(keywords=keywords)


def build_keyword_table(model: FittedModel) -> pd.DataFrame:
    """Return the stored keywords of each segment and column of `text`."""
    records = [
        (segment, column, rank, word, scores[word])
        for segment, scores_by_column in sorted(model.stored.keywords.items())
        for column, scores in scores_by_column.items()
        for rank, word in enumerate(sorted(scores, key=scores.__getitem__, reverse=True), 1)
    ]
    return _to_keyword_table(records)


def _vectorize_text_columns(model: FittedModel, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[Keywords]]:
    """Return a sample of `frame`, and the `Keywords` of each `text` column in it."""
    sample = frame.sample(MAX_TEXT_ROWS, random_state=model.options.seed) if len(frame) > MAX_TEXT_ROWS else frame
    texts = {name: get_optional_column(sample, name) for name in model.options.text}
    require_columns((name for name, column in texts.items() if column is None), frame.columns)
    return sample, [Keywords(column) for column in texts.values()]


def _to_keyword_table(records: list[tuple[Any, ...]]) -> pd.DataFrame:
    return pd.DataFrame(records, columns=list(KEYWORD_DTYPES)).astype(KEYWORD_DTYPES)
