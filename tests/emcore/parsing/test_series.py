from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emcore import Segmenter
from emcore.base.exceptions import InputError
from emcore.base.options import ParseOptions
from emcore.parsing import normalize_header, normalize_label, parse_column, parse_dates, parse_labels, parse_numbers

DEFAULT_OPTIONS = ParseOptions()
nan = np.nan


def make_column(*cells, dtype=None):
    return pd.Series(cells, name="x", dtype=dtype)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2 ", "+3", "-4"], [1, 2, 3, -4]),
        (["1.5", ".25", "1e3", "2."], [1.5, 0.25, 1000, 2]),
        (["1,5", "1.234,5", "1.234", "7"], [1.5, 1234.5, 1234, 7]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1 234,5", "1\xa0234,5", "1\u202f234,5", "1'234.5"], [1234.5] * 4),
        (["$1,200.50", "-$3", "$-4", "($5.00)", "$ 6"], [1200.5, -3, -4, -5, 6]),
        (["12,50 €", "€3"], [12.5, 3]),
        (["EUR 12.5", "3 EUR"], [12.5, 3]),
        (["1.234,50 TL", "3TL", "(2 TL)", "TL 4"], [1234.5, 3, -2, 4]),
        (["1 234,50 \u0440\u0443\u0431.", "3 \u0440\u0443\u0431"], [1234.5, 3]),
        (["Rp1.500.000", "Rp. 2.500,-", "-Rp 700"], [1_500_000, 2500, -700]),
        (["Rp 150.000", "Rp 20.000"], [150_000, 20_000]),
        (["RM95", "RM120", "RM1400"], [95, 120, 1400]),
        (["Rs24.50", "Rs 300"], [24.5, 300]),
        (["3,000원", "12,500원"], [3000, 12500]),
        (["RM12.50", "RM 1,200.00", "RM950", "(RM3)"], [12.5, 1200, 950, -3]),
        (["1,250,000원", "900 원"], [1_250_000, 900]),
        (["kr 12,-", "kr 3,50"], [12, 3.5]),
        (["12%", "3.5 %", "-1%"], [0.12, 0.035, -0.01]),
        (["5.5-", "\u22122", "\uff11\uff12"], [-5.5, -2, 12]),
        (["1.5", "NA", " ", "#DIV/0!", "null", "?", "-", "NaN", None], [1.5, *[nan] * 8]),
        ([1, "2.5", 3.5], [1, 2.5, 3.5]),
        ([Decimal("1.25"), None], [1.25, nan]),
        (["1.234", "2.345"], [1.234, 2.345]),
    ],
)
def test_formatted_numbers_are_parsed(cells, values):
    assert parse_column(make_column(*cells), DEFAULT_OPTIONS).dtype.kind in "if"
    np.testing.assert_array_equal(
        parse_numbers(parse_column(make_column(*cells), DEFAULT_OPTIONS), DEFAULT_OPTIONS), values
    )
    np.testing.assert_array_equal(parse_numbers(make_column(*cells), DEFAULT_OPTIONS), values)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_amounts_round_trip(cents, separators):
    cells = [f"{Decimal(amount).scaleb(-2):,}".translate(str.maketrans(",.", separators)) for amount in cents]
    np.testing.assert_array_equal(parse_numbers(make_column(*cells), DEFAULT_OPTIONS), np.array(cents) / 100)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_ambiguous_number_requires_decimal_setting(decimal, value):
    with pytest.raises(InputError, match=r'"1,234" in column "x".*`decimal`'):
        parse_column(make_column("1,234", "12"), DEFAULT_OPTIONS)
    assert parse_column(make_column("1,234", "12"), ParseOptions(decimal=decimal))[0] == value


@pytest.mark.parametrize("cells", [["-200", "5"], ["-200,0", "5,0"], [-200, 5], [-200.0, 5.0], ["N.D.", "5"]])
def test_missing_markers_match_by_value(cells):
    parse_options = ParseOptions(missing=["-200", "n.d."])
    np.testing.assert_array_equal(parse_numbers(make_column(*cells), parse_options), [nan, 5])
    assert parse_column(make_column(*cells), parse_options).isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, range(100)), "about 5"], 'should hold numbers, but has "about 5".*`missing`'),
        ([*(f"2024-01-{day}" for day in range(10, 30)), "soon"], 'should hold dates, but has "soon"'),
        (["$5", "€6"], r"mixes \$ and €"),
        (["5%", "0.06", "7%"], "mixes % and plain numbers"),
        (["01/02/2024", "03/04/2024"], "`day_first`"),
        (["13/02/2024", "02/13/2024", "01/02/2024"], "`day_first`"),
        (["24-01-15", "23-12-20"], "`day_first`"),
    ],
)
def test_ambiguous_or_invalid_column_raises_with_cause(cells, message):
    with pytest.raises(InputError, match=message):
        parse_column(make_column(*cells), DEFAULT_OPTIONS)


@pytest.mark.parametrize(
    "cells",
    [
        ["0001", "0002", "10"],
        ["12345678901234567890123", "1"],
        ["0", "1", "2", "3+"],
        ["CAD1001", "CAD1002"],
        ["0x1F", "12"],
        ["None", "DSL", "Nan"],
        ["18.00.00", "19.00.00"],
        ["May", "June"],
    ],
)
def test_codes_and_words_remain_text(cells):
    assert parse_column(make_column(*cells), DEFAULT_OPTIONS).tolist() == cells


def test_long_integers_remain_exact_with_missing_values():
    assert parse_column(make_column("9007199254740993", ""), DEFAULT_OPTIONS)[0] == 9007199254740993


@pytest.mark.parametrize("cells", [[1.0, np.inf], ["1", "-Infinity"], ["1", "1e999"]])
def test_infinity_raises(cells):
    with pytest.raises(InputError, match='Column "x" holds an infinite value'):
        parse_numbers(make_column(*cells), DEFAULT_OPTIONS)


def test_infinity_can_be_a_missing_marker():
    np.testing.assert_array_equal(parse_numbers(make_column(1.0, np.inf), ParseOptions(missing="inf")), [1, nan])


def test_parse_numbers_accepts_padded_digits_and_booleans_but_not_words():
    assert parse_numbers(make_column("007", "010"), DEFAULT_OPTIONS).tolist() == [7, 10]
    assert parse_numbers(make_column("TRUE", "false"), DEFAULT_OPTIONS).tolist() == [1, 0]
    with pytest.raises(InputError, match='"seven"'):
        parse_numbers(make_column("1", "seven"), DEFAULT_OPTIONS)


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "2024.01.31", "31/01/2024", "1/31/2024", "31.01.24", "31-01-2024", "1/31/24"),
        *("31 Jan 2024", "31-JAN-24", "31JAN2024", "January 31st, 2024", "Wed, 31 Jan 2024", "2024年1月31日"),
        *("20240131", 20240131, date(2024, 1, 31)),
    ],
)
def test_date_formats_are_parsed(cell):
    assert parse_column(make_column(cell, None, dtype=object), DEFAULT_OPTIONS).tolist() == [
        pd.Timestamp("2024-01-31"),
        pd.NaT,
    ]
    assert parse_dates(make_column(cell), DEFAULT_OPTIONS)[0] == pd.Timestamp("2024-01-31")


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31T00:30:00", "2024-01-31 00:30:00.000Z", "2024-01-31T00:30+09:00", "2024-01-31 00:30:00 UTC"),
        *("1/31/2024 12:30 AM", "31.01.2024, 0:30", pd.Timestamp("2024-01-31 00:30", tz="Asia/Tokyo")),
    ],
)
def test_timestamps_keep_local_time(cell):
    assert parse_column(make_column(cell), DEFAULT_OPTIONS)[0] == pd.Timestamp("2024-01-31 00:30")


@pytest.mark.parametrize("number", [45322, 1706659200, 1706659200000])
def test_parse_dates_accepts_numeric_formats(number):
    assert parse_dates(make_column(number), DEFAULT_OPTIONS)[0] == pd.Timestamp("2024-01-31")


def test_date_order_is_inferred_or_configured():
    assert parse_column(make_column("01/02/2024", "13/02/2024"), DEFAULT_OPTIONS)[0].month == 2
    assert parse_column(make_column("01/02/2024", "02/13/2024"), DEFAULT_OPTIONS)[0].month == 1
    assert parse_column(make_column("01/02/2024"), ParseOptions(day_first=True))[0].month == 2
    assert parse_column(make_column("01/02/2024"), ParseOptions(day_first=False))[0].month == 1
    assert parse_column(make_column("24-01-15"), ParseOptions(day_first=True))[0].year == 2015
    assert parse_column(make_column("24-01-15"), ParseOptions(day_first=False))[0].year == 2024
    with pytest.raises(InputError, match="contradict"):
        parse_column(make_column("01/02/2024", "02/13/2024"), ParseOptions(day_first=True))


@pytest.mark.parametrize("separator", "-/.")
@pytest.mark.parametrize(("start", "end"), [("2023", "2025"), ("2008", "2020"), ("2005", "2011")])
def test_two_digit_year_can_be_first_field(separator, start, end):
    days = pd.Series(pd.date_range(start, end, freq="11D"))
    text = days.dt.strftime(separator.join(["%y", "%m", "%d"]))
    with pytest.raises(InputError, match="year or the day first"):
        parse_column(text, DEFAULT_OPTIONS)
    assert parse_column(text, ParseOptions(day_first=False)).tolist() == days.tolist()
    assert parse_column(days.dt.strftime("%d/%m/%y"), DEFAULT_OPTIONS).tolist() == days.tolist()
    assert parse_column(days.dt.strftime("%m-%d-%y"), ParseOptions(day_first=False)).tolist() == days.tolist()


@pytest.mark.parametrize("date_format", ["%y/%m/%d", "%y.%m.%d", "%y/%-m/%-d"])
@pytest.mark.parametrize(
    "days",
    [
        pd.date_range("2024-01-15", periods=3),
        pd.date_range("2024-01-15", periods=1),
        pd.date_range("2010-12-01", periods=9),
        pd.date_range("2021-01-01", "2024-06-01", freq="MS"),
        pd.date_range("2005-01-01", "2024-06-01", freq="MS"),
        pd.to_datetime(["2023-05-28", "2024-03-30"]),
    ],
    ids=len,
)
def test_few_year_first_dates_are_not_parsed_as_day_first(days, date_format):
    cells = pd.Series(days.strftime(date_format))
    with pytest.raises(InputError, match="year or the day first"):
        parse_column(cells, DEFAULT_OPTIONS)
    assert parse_column(cells, ParseOptions(day_first=False)).tolist() == days.tolist()
    assert parse_column(pd.Series(days.strftime("%d/%m/%y")), ParseOptions(day_first=True)).tolist() == days.tolist()


@pytest.mark.parametrize(
    ("start", "end", "date_format"),
    [("1997-01-01", "2003-01-01", "%y/%m/%d"), ("2024-01-13", "2024-01-16", "%d/%m/%y")],
)
def test_unambiguous_short_dates_need_no_setting(start, end, date_format):
    days = pd.date_range(start, end)
    assert parse_column(pd.Series(days.strftime(date_format)), DEFAULT_OPTIONS).tolist() == days.tolist()


def test_two_digit_birth_year_is_in_the_past():
    assert parse_column(make_column("31/01/62"), DEFAULT_OPTIONS)[0].year == 1962


def test_level_uses_most_frequent_spelling():
    labels = parse_labels(make_column("Web", " web", "Web", "Cafe\u0301", "Café", "Café", "n/a", None), DEFAULT_OPTIONS)
    assert list(labels.categories) == ["Café", "Web"]
    assert labels.codes.tolist() == [1, 1, 1, 0, 0, 0, -1, -1]


@pytest.mark.parametrize("cells", [[1, 2], [1.0, 2.0], ["1", "2.0"], [1, "2"]])
def test_level_does_not_depend_on_dtype(cells):
    assert list(parse_labels(make_column(*cells), DEFAULT_OPTIONS)) == ["1", "2"]


def test_normalization_ignores_case_and_whitespace():
    assert normalize_label(" New  York ") == normalize_label("NEW YORK") != normalize_label("New Jersey")
    assert normalize_header("Customer ID ") == normalize_header("customer_id") != normalize_header("customer")


def test_typed_column_is_not_copied():
    numbers = make_column(1.5, 2.5)
    assert parse_column(numbers, DEFAULT_OPTIONS) is numbers
    assert np.shares_memory(parse_numbers(numbers, DEFAULT_OPTIONS), numbers.to_numpy())


def test_model_fits_and_scores_na_as_region():
    region = np.tile(["EU", "NA", "APAC"], 100)
    spend = np.random.default_rng(0).normal(size=300) + 9 * (region == "NA")
    frame = pd.DataFrame({"spend": spend, "region": region, "sex": np.tile(["male", "female", "NA", "male"], 75)})
    model = Segmenter(k=2, covariance="full", n_init=1, min_stability=0, random_state=0).fit(frame)
    single_row = frame.iloc[[1]].assign(spend=nan)
    assert model.predict(single_row)[0] == model.predict(frame)[1] != model.predict(frame)[0]
    assert {decision.column: decision.model for decision in model.encoding_.decisions}["sex"] == "flag"


def test_single_digit_first_field_excludes_year_first():
    assert parse_column(make_column("11/5/24", "3/15/24", "12/6/25"), DEFAULT_OPTIONS).dt.month.tolist() == [11, 3, 12]


@pytest.mark.parametrize(
    "cell",
    [
        20090614175834,
        20090614175834.0,
        "20090614175834",
        "20090614T175834",
        "14JUN09:17:58:34",
        "14JUN2009:17:58:34.000",
        "14-JUN-09 05.58.34.000000 PM",
        "14-JUN-09 05.58.34.000000000 PM +01:00",
        "14-JUN-2009 17.58.34 EUROPE/LONDON",
        "2009-06-14-17.58.34.000000",
    ],
)
def test_compact_and_warehouse_timestamps_are_parsed(cell):
    for parse_timestamps in (parse_column, parse_dates):
        assert parse_timestamps(make_column(cell), DEFAULT_OPTIONS).tolist() == [pd.Timestamp("2009-06-14 17:58:34")]


@pytest.mark.parametrize("cells", [[20090614175834, 20090614176034], [20090614245834], ["RM101", "RM102"]])
def test_codes_that_resemble_timestamps_or_amounts_are_unchanged(cells):
    assert parse_column(make_column(*cells), DEFAULT_OPTIONS).tolist() == cells
