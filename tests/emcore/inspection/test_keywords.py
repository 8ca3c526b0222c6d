import pandas as pd

from emcore import Keywords, load
from tests.knowledge_helpers import TOPICS, fit_segmenter, make_comments, make_groups


def test_text_is_not_fitted_but_gives_keywords_per_segment_and_per_k(tmp_path):
    frame, group = make_groups()
    frame["note"] = make_comments(group)
    frame.loc[::5, "note"] = None
    model = fit_segmenter(frame, text="note")
    assert model.model_.objective_history == fit_segmenter(frame.drop(columns="note")).model_.objective_history
    model.save(tmp_path / "model.json")
    words = load(tmp_path / "model.json").keywords()
    assert words.groupby("segment").keyword.agg(set).tolist() == [set(topic) for topic in TOPICS]

    by_k = model.candidate_keywords(frame)
    assert set(by_k.k) == {1, 2, 3, 4, 5}
    pd.testing.assert_frame_equal(by_k[by_k.k == 3].drop(columns="k").reset_index(drop=True), words)


def test_keywords_are_limited_to_ten_and_omit_rare_words():
    common = " ".join(letter * 3 for letter in "abcdefghijkl")
    texts = pd.Series([common] * 20 + ["okafor okafor"] * 4 + ["plain"] * 20 + ["okafor"])
    words = Keywords(texts).of([1] * 24 + [2] * 21)
    assert words.groupby("segment").size().tolist() == [10, 1]
    assert "okafor" not in set(words.keyword)


def test_column_without_words_has_no_keywords():
    for values in ([None] * 9, [1.5] * 9, ["the"] * 9):
        assert Keywords(pd.Series(values)).of([1] * 9).empty
