import errno
import pickle

import pytest

from emcore.base.exceptions import InputError, Sensitive
from tasks.infrastructure.errors import TransientError, is_transient_error, translate_errors

URL = "s3://key:hunter2@bucket/a.csv"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionResetError(), True),
        (TimeoutError(), True),
        (OSError(errno.ESTALE, "Stale file handle"), True),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (KeyError("timeout"), False),
    ],
)
def test_error_is_classified_directly_and_as_a_cause(error, expected):
    wrapper = InputError("The file cannot be read.")
    wrapper.__cause__ = error
    assert is_transient_error(error) == is_transient_error(wrapper) == expected


@pytest.mark.parametrize("error_type", [InputError, OSError])
@pytest.mark.parametrize(("driver_error_type", "is_transient"), [(ConnectionError, True), (PermissionError, False)])
def test_translated_error_keeps_its_type_and_transience_when_pickled(error_type, driver_error_type, is_transient):
    with pytest.raises(error_type) as raised, translate_errors(URL, error_type):
        raise driver_error_type("No access with hunter2")
    assert raised.value.__cause__ is None
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error) == "No access with ***"
    assert isinstance(error, TransientError) == is_transient_error(error) == is_transient


def test_transient_input_error_keeps_its_sensitive_parts():
    with (
        pytest.raises(InputError) as raised,
        translate_errors(URL, lambda text: InputError("Failed: ", Sensitive(text))),
    ):
        raise TimeoutError("row 17850")
    assert raised.value.safe_message == "Failed: ***"
