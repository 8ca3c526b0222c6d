"""The names of an order log's segments."""

import numpy as np
import pandas as pd

from tasks.training.lifecycle_names import add_qualifiers, compute_name_shares, select_names

COLUMNS = ["recency", "tenure", "frequency", "repeat_orders", "window_spend"]


def name_groups(*rows):
    """Return the name of each segment, where each of `rows` describes all members of one."""
    customers = pd.DataFrame(rows, columns=COLUMNS)
    return list(select_names(compute_name_shares(customers, np.arange(len(rows)), 365)).values())


def test_each_name_describes_its_members():
    rows_by_name = {
        "Lapsed": (400, 700, 5, 0, np.nan),
        "New": (10, 20, 2, 1, 40),
        "One-time buyers": (120, 120, 1, 0, 20),
        "At risk": (130, 600, 9, 4, 200),
        "Champions": (5, 700, 40, 19, 2000),
        "Loyal": (5, 700, 30, 14, 900),
        "Occasional": (30, 500, 3, 1, 50),
    }
    assert name_groups(*rows_by_name.values()) == list(rows_by_name)


def test_frequent_segment_is_not_champions_if_another_spends_more():
    rows = [(5, 300, 25, 24, 700), (20, 300, 2, 1, 2000), (20, 300, 4, 3, 90), (20, 300, 3, 2, 50)]
    assert name_groups(*rows)[:2] == ["Loyal", "Big spenders"]


def test_start_of_the_log_makes_nobody_new_and_a_refund_makes_nobody_active():
    assert name_groups((3, 3, 1, 0, 10), (1, 20, 0, 0, np.nan)) == ["One-time buyers", "Refunds only"]


def test_segments_with_one_name_are_distinguished_by_the_column_in_which_they_differ():
    segments = np.array([1, 1, 2, 2, 3, 3])
    names = {1: "Loyal", 2: "Loyal", 3: "Lapsed"}
    values = pd.DataFrame({"repeat_orders": [5, 7, 5, 7, 0, 0], "window_spend": [90, 80, 10, 20, 0, 0]})
    assert add_qualifiers(names, values, segments) == {1: "Loyal, higher spend", 2: "Loyal, lower spend", 3: "Lapsed"}
    values = values.assign(window_spend=50, country=pd.Categorical(["DE", "DE", "FR", "FR", "FR", "FR"]))
    assert add_qualifiers(names, values, segments)[1] == "Loyal, more country DE"


def test_name_that_is_nearly_as_true_of_another_segment_does_not_distinguish_them():
    shares = pd.DataFrame({"Lapsed": [0.71, 0.63], "One-time buyers": 1.0})
    assert select_names(shares) == {0: "One-time buyers", 1: "One-time buyers"}
    assert select_names(shares.assign(Lapsed=[0.95, 0.63])) == {0: "Lapsed", 1: "One-time buyers"}
