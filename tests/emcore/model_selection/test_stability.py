import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.synthetic_datasets import to_frame
from emcore import Segmenter
from emcore.model_selection.stability import StabilityTest, count_label_pairs, draw_resamples


@pytest.fixture(scope="module")
def create_test():
    """Return a factory of tests for four segments of one spherical group, which no resample reproduces."""
    rng = np.random.default_rng(0)
    candidate = Segmenter(k=4, min_stability=0).fit(to_frame(rng.normal(size=(600, 4)))).selection_.selected
    dataset = candidate.search.dataset
    resamples = draw_resamples(dataset, rng)
    return lambda: StabilityTest(candidate, resamples, dataset, "kmeans")


def test_early_stop_does_not_change_a_later_result(create_test):
    expected = create_test().measure_stability()
    test = create_test()
    assert not test.reaches(0.99)
    assert test.summarize_refits().overall != expected.overall
    assert not test.has_failed(expected.overall + 0.01)

    assert not test.reaches(expected.overall + 0.01)
    assert test.reaches(expected.overall - 0.01)
    assert_array_equal(test.summarize_refits().by_segment, expected.by_segment)


def test_label_pairs_include_a_segment_without_rows():
    counts = count_label_pairs(np.array([0, 0, 1, 1]), np.array([1, 1, 0, 1]), segment_count=3)
    assert_array_equal(counts, [[0, 2], [1, 1], [0, 0]])
