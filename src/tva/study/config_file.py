"""Checks on the text of a config file. Snakemake's loader keeps the last duplicate key and reports no line numbers."""

import json
import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import yaml

from tva.errors import TvaError

type MappingKeys = list[tuple[Hashable, int]]
"""The keys of one mapping, with their line numbers."""

_JSON_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*")(?P<colon>\s*:)?|[{}]')
# The tags of the keys `<<` and `=`, which PyYAML handles in the parent mapping and has no constructor for.
_SPECIAL_KEY_TAGS = ("tag:yaml.org,2002:merge", "tag:yaml.org,2002:value")


class _Loader(yaml.FullLoader):
    """Snakemake's YAML loader, with a position for an invalid scalar such as the date 2024-13-01."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError) as error:
            problem = f"{node.value!r} is not a valid {node.tag.rpartition(':')[2]}; quote it if it is a string"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


def check_config_file(path: Path) -> None:
    """Raise TvaError, with the line number, unless `path` holds one JSON or YAML mapping without duplicate keys."""
    text = _read_text(path)
    try:
        document, mappings = json.loads(text), _list_json_keys(text)
    except json.JSONDecodeError as json_error:
        # Like Snakemake, fall back to YAML whatever the suffix.
        try:
            document, mappings = yaml.load(text, _Loader), _list_yaml_keys(text)
        except (yaml.MarkedYAMLError, yaml.reader.ReaderError) as error:
            if path.suffix.lower() == ".json":
                raise TvaError(f"{path}, line {json_error.lineno}: invalid JSON: {json_error.msg}") from error
            raise TvaError(f"{path}, {_format_yaml_error(error, text)}") from error
    if not isinstance(document, dict):
        actual = "an empty document" if document is None else f"a value of type {type(document).__name__}"
        raise TvaError(f"{path}: the top level must be a mapping, such as `study: demo`; got {actual}")
    if duplicates := sorted(duplicate for keys in mappings for duplicate in _find_duplicates(keys)):
        raise TvaError("\n".join(f"{path}, line {line_number}: {message}" for line_number, message in duplicates))


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError as error:
        raise TvaError(f"cannot read the config file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line_number, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise TvaError(f"{path}, line {line_number}: byte {byte:#04x} is not UTF-8; save the file as UTF-8") from error


def _list_json_keys(text: str) -> Iterator[MappingKeys]:
    """Scan valid JSON. PyYAML cannot: it rejects tab indentation, and a line break before a colon."""
    open_objects: list[MappingKeys] = []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "{":
            open_objects.append([])
        elif token[0] == "}":
            yield open_objects.pop()
        elif token["colon"]:
            open_objects[-1].append((json.loads(token["string"]), text.count("\n", 0, token.start()) + 1))


def _list_yaml_keys(text: str) -> Iterator[MappingKeys]:
    """Traverse the composed nodes, in which `<<` is not yet expanded, so that an override is no duplicate."""
    loader = _Loader(text)
    pending, visited = [loader.get_single_node()], set()
    while pending:
        if (node := pending.pop()) in visited:
            continue
        visited.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [value for _, value in node.value]
            yield [
                (key.value if key.tag in _SPECIAL_KEY_TAGS else loader.construct_object(key), key.start_mark.line + 1)
                for key, _ in node.value
            ]


def _find_duplicates(keys: MappingKeys) -> Iterator[tuple[int, str]]:
    first_lines: dict[Hashable, int] = {}
    for key, line_number in keys:
        if key in first_lines:
            suggestion = "write `<<: [*first, *second]`" if key == "<<" else "merge the two entries or remove one"
            yield line_number, f"duplicate key {key!r}, first defined on line {first_lines[key]}; {suggestion}"
        first_lines.setdefault(key, line_number)


def _format_yaml_error(error: yaml.MarkedYAMLError | yaml.reader.ReaderError, text: str) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        line_number = text.count("\n", 0, error.position) + 1
        return f"line {line_number}: invalid YAML: the character U+{error.character:04X} is not allowed"
    mark = error.problem_mark
    assert mark is not None
    if text.startswith("\t", mark.index):
        problem = "a tab is not allowed here; use spaces"
    elif error.context_mark is None:
        problem = str(error.problem)
    else:
        problem = f"{error.context} (line {error.context_mark.line + 1}), {error.problem}"
    if match := re.search(r"^ *\xa0|:\xa0", text[: mark.index], re.MULTILINE):
        line_number = text.count("\n", 0, match.start()) + 1
        problem += f"; line {line_number} has a no-break space (U+00A0) where YAML needs a space"
    return f"line {mark.line + 1}, column {mark.column + 1}: invalid YAML: {problem}"
