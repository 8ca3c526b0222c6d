"""Read the YAML config file."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from emcore.base.exceptions import InputError


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the non-null settings in the file, unvalidated, with hyphens in their names replaced by underscores."""
    try:
        document = yaml.load(path.read_bytes(), _TextLoader) or {}
    except OSError as error:
        raise InputError(f"The config file {path} cannot be read: {error.strerror}.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}," if mark else str(path)
        problem = getattr(error, "problem", "it is not a text file")
        raise InputError(f"The config file {location} is not valid YAML: {problem}.") from None
    if not isinstance(document, dict):
        raise InputError(f'The config file {path} must be a mapping of settings to values, such as "k: 2-8".')
    return {str(name).replace("-", "_"): value for name, value in document.items() if value is not None}


class _TextLoader(yaml.SafeLoader):
    """A loader that rejects duplicate keys, and leaves scalars as text for pydantic to convert.

    YAML's implicit typing would convert a column named "no" to False, and one named "010" to 8.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        previous_keys = []
        for key, _ in node.value:
            if key.value in previous_keys:
                raise yaml.MarkedYAMLError(problem=f'the key "{key.value}" is duplicated', problem_mark=key.start_mark)
            previous_keys.append(key.value)
        return super().construct_mapping(node, deep)
