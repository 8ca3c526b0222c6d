"""Error messages for pydantic validation failures."""

from collections.abc import Mapping

from pydantic import ValidationError


def format_validation_error(error: ValidationError, noun: str, path_depths: Mapping[str, int] | None = None) -> str:
    """Return the first failure in `error` as a sentence, such as `Setting "k": Input should be an integer.`

    Parameters
    ----------
    error : ValidationError
    noun : str
        The word that precedes the field's path, such as "Setting". A failure of the whole model has no path.
    path_depths : mapping of str to int, optional
        The number of path elements to show for each top-level field, and 1 for an unlisted field. This hides the
        union member names that pydantic appends to a path. By default, the whole path is shown.
    """
    failure = error.errors()[0]
    cause = failure["msg"].removeprefix("Value error, ")
    if not cause.endswith((".", "?")):
        cause += "."
    path = [str(element) for element in failure["loc"]]
    if not path:
        return cause
    if path_depths is not None:
        path = path[: path_depths.get(path[0], 1)]
    return f'{noun} "{".".join(path)}": {cause}'
