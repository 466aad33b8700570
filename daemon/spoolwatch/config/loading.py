"""Finds and reads the configuration file. Every fault is a `ConfigError` that names the key and what it expects."""

import difflib
import os
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from spoolwatch.config import Config
from spoolwatch.config.values import Duration
from spoolwatch.events import SpoolwatchError

Section = TypeVar("Section")

USUAL_PLACES = (Path("config.yaml"), Path("/etc/spoolwatch/config.yaml"))
_DEFAULTS = {"state_dir": "state", "alert_log": "alerts.jsonl"}
_PLAIN_TYPES = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a mapping",
    "`null`": "nothing",
}


class ConfigError(SpoolwatchError):
    """The call or the configuration is wrong."""


class _Loader(yaml.SafeLoader):
    """Takes keys in any letter case, and refuses a repeated one, which PyYAML would let hide the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            key.value = key.value.lower()
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value == "type" and isinstance(value, yaml.ScalarNode):
                value.value = value.value.lower()
        return super().construct_mapping(node, deep)


def find_config(given: Path | None) -> Path:
    if named := given or os.environ.get("SPOOLWATCH_CONFIG"):
        return Path(named).absolute()
    for path in USUAL_PLACES:
        if os.path.exists(path):
            return path.absolute()
    raise ConfigError(
        f"no configuration can be read at {' or '.join(map(str, USUAL_PLACES))}: "
        "name one with --config, or write one with `spoolwatch init`"
    )


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            document = yaml.load(file, _Loader)
        if not isinstance(document, dict):
            raise ConfigError("expected a mapping with `state_dir`, `alert_log` and `sources`")
        # A section whose lines are all commented out reads as null.
        given = {key: value for key, value in document.items() if value is not None}
        config = convert(_DEFAULTS | given, Config, path.parent)
        if not config.sources:
            raise ConfigError("sources: expected at least one source")
    except OSError as error:
        raise ConfigError(f"cannot read the configuration {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ConfigError, RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: {' '.join(str(error).split())}") from None
    return config


def convert(document: dict[str, Any], section: type[Section], folder: Path) -> Section:
    """Validates plain values as a section of settings. Relative paths start at `folder`."""

    def custom(kind: type, value: object) -> object:
        if kind is Duration:
            return Duration.parse(value)
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError(f"Expected a path, got {value!r}")
        return Path(os.path.abspath(folder / os.path.expanduser(value)))

    try:
        return msgspec.convert(document, section, strict=False, dec_hook=custom)
    except msgspec.ValidationError as error:
        raise ConfigError(_explained(str(error), document, section)) from None


def _explained(message: str, document: dict[str, Any], section: type) -> str:
    problem, _, place = message.partition(" - at `$")
    place = place.strip(".`")
    expected = _expected_at(re.findall(r"\w+", place), document, inspect.type_info(section))
    if match := re.fullmatch("Object contains unknown field `(.*)`", problem):
        known = [field.name for field in expected.fields] if isinstance(expected, inspect.StructType) else []
        near = difflib.get_close_matches(match[1], known, 1)
        place = f"{place}.{match[1]}".lstrip(".")
        problem = "unknown key; " + (f"did you mean `{near[0]}`?" if near else f"expected one of {', '.join(known)}")
    elif match := re.fullmatch("Object missing required field `(.*)`", problem):
        place = f"{place}.{match[1]}".lstrip(".")
        problem = "this key is required" + (f"; {_one_of(expected)}" if match[1] == "type" else "")
    elif problem.startswith("Invalid") and _choices(expected):
        problem = f"{_one_of(expected)}, got {problem.partition('value ')[2]}"
    for name, plain in _PLAIN_TYPES.items():
        problem = problem.replace(name, plain)
    return f"{place}: {problem[0].lower()}{problem[1:]}" if place else problem


def _expected_at(steps: list[str], value: Any, expected: inspect.Type) -> inspect.Type:
    """The type that belongs at a place in the document; for a `type` key, the union that it chooses from."""
    if isinstance(expected, inspect.UnionType) and isinstance(value, dict):
        structs = [option for option in expected.types if isinstance(option, inspect.StructType)]
        expected = next((option for option in structs if option.tag == value.get("type")), expected)
    if steps and isinstance(expected, inspect.CollectionType):
        return _expected_at(steps[1:], value[int(steps[0])], expected.item_type)
    if steps and isinstance(expected, inspect.StructType):
        for field in expected.fields:
            if field.name == steps[0]:
                return _expected_at(steps[1:], value.get(field.name), field.type)
    return expected


def _choices(expected: inspect.Type) -> list[str]:
    if isinstance(expected, inspect.UnionType):
        return [choice for option in expected.types for choice in _choices(option)]
    if isinstance(expected, inspect.StructType) and expected.tag:
        return [str(expected.tag)]
    return list(map(str, expected.values)) if isinstance(expected, inspect.LiteralType) else []


def _one_of(expected: inspect.Type) -> str:
    return f"expected one of {', '.join(_choices(expected))}"
