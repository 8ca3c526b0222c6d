"""The error messages that Prefect and the webhook receive contain names, but no customer values."""

import pickle

import pandas as pd
import pytest

from emcore import Segmenter
from emcore.base.exceptions import InputError, Sensitive
from flows.errors import format_safe_message
from tasks.settings import load_settings
from tests.pipeline_helpers import make_customers, make_orders


def test_safe_message_survives_pickling():
    error = pickle.loads(pickle.dumps(InputError('Column "age" holds ', Sensitive(4.5), ".")))
    assert (str(error), format_safe_message(error)) == ('Column "age" holds 4.5.', 'Column "age" holds ***.')


def test_unexpected_error_is_reported_by_type_only():
    message = format_safe_message(KeyError("no row for 447700900123"))
    assert "KeyError" in message
    assert "447700900123" not in message


def test_setting_names_and_values_are_not_redacted():
    with pytest.raises(InputError) as caught:
        load_settings(None, {"covariance": "fulll"})
    assert '"fulll"' in format_safe_message(caught.value)


@pytest.mark.parametrize(
    ("frame", "settings", "value"),
    [
        (make_orders().assign(paid=7.5e18), {"date": "day", "amount": "paid"}, "7.5e+18"),
        (
            make_customers().assign(plan=["gold", "basic"] * 270),
            {"rules": {"A": {"members": {"plan": {"one_of": ["x"]}}}}},
            "gold",
        ),
        (pd.DataFrame({"ann@example.com": ["bo@example.com"] * 30}), {}, "ann@example.com"),
    ],
)
def test_customer_value_is_only_in_the_local_message(job, frame, settings, value):
    with pytest.raises(InputError) as caught:
        job.run(frame, **settings)
    assert value in str(caught.value)
    assert value not in format_safe_message(caught.value)


def test_minimum_of_a_log1p_column_is_only_in_the_local_message():
    frame = make_customers().assign(spend=lambda frame: frame.spend.mask(frame.index == 3, -7.25))
    with pytest.raises(InputError, match=r"-7\.25") as caught:
        Segmenter(log1p=["spend"]).fit(frame)
    assert "7.25" not in format_safe_message(caught.value)
