import pytest
from pydantic import ValidationError

from emcore.base.options import SETTING_PATH_DEPTHS, ModelOptions
from emcore.base.validation import format_validation_error


@pytest.mark.parametrize(
    ("values", "path_depths", "expected_prefix"),
    [
        ({"reg_covar": "x"}, SETTING_PATH_DEPTHS, 'Setting "reg_covar": Input should'),
        ({"columns": {"age": "x"}}, SETTING_PATH_DEPTHS, 'Setting "columns.age": Input should'),
        ({"rules": {"A": {"mean": {"age": {"min": "x"}}}}}, None, 'Setting "rules.A.mean.age.min": Input should'),
        ({"sead": 1}, None, 'There is no setting "sead". Did you mean "seed"?'),
    ],
)
def test_message_names_the_field_and_is_a_sentence(values, path_depths, expected_prefix):
    with pytest.raises(ValidationError) as error:
        ModelOptions(**values)
    message = format_validation_error(error.value, "Setting", path_depths)
    assert message.startswith(expected_prefix)
    assert message.endswith((".", "?"))
    assert not message.endswith(("..", "?."))
