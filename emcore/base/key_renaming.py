"""Rename keys in parsed JSON, for migrations between stored formats."""

from collections.abc import Mapping
from typing import Any

KeyRenames = Mapping[str, Mapping[str, str]]
"""The new name of each old key, by the dotted path of the objects that have it. `*` selects every item."""


def rename_keys(document: dict[str, Any], renames: KeyRenames) -> None:
    """Apply `renames` in place and in order, so that a path uses the new names of earlier entries."""
    for path, new_names in renames.items():
        for node in _select_objects(document, path.split(".") if path else []):
            for old_name, new_name in new_names.items():
                if old_name in node:
                    node[new_name] = node.pop(old_name)


def _select_objects(node: Any, path: list[str]) -> list[dict[str, Any]]:
    """Return the objects at `path`. A node of an unexpected type is skipped: validation reports it afterward."""
    if not path:
        return [node] if isinstance(node, dict) else []
    key, *remaining_path = path
    if isinstance(node, dict):
        children = list(node.values()) if key == "*" else [node.get(key)]
    else:
        children = node if key == "*" and isinstance(node, list) else []
    return [selected for child in children for selected in _select_objects(child, remaining_path)]
