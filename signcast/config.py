"""Reads a command's options from the command line, environment variables and a TOML file."""

import argparse
import os
import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from engines.common.errors import FormatError, SigncastError

MAX_FILE_BYTES = 2**20
_BOOLEAN_VALUES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def parse_settings(
    configure: Callable[[argparse.ArgumentParser], None], argv: list[str], secrets: tuple[str, ...]
) -> argparse.Namespace:
    """Return the options that `configure` defines, from `argv`, then the environment, then the `config` file.

    The first of those that sets an option takes precedence. Each argparse destination is also a TOML key
    and, in upper case after `SIGNCAST_`, an environment variable.

    Args:
        secrets: names of extra settings that have no flag, since other users can read a command line.
    """
    parser = argparse.ArgumentParser(exit_on_error=False)
    configure(parser)
    for secret in secrets:
        parser.add_argument(f"--{secret}")
    defaults, command_line = vars(parser.parse_args([])), vars(parser.parse_args(argv))
    environment = _parse_values(parser, _read_environment(defaults), "the environment", Path())
    path = command_line["config"] or environment.get("config")
    file_values = _parse_values(parser, _read_config_file(path), path, path.parent) if path else {}
    if "config" in file_values:
        raise SigncastError(f"{path}: the config key is not allowed in a settings file")
    stored_values = file_values | environment
    list_values = {
        name: command_line[name] or value for name, value in stored_values.items() if isinstance(value, list)
    }
    return argparse.Namespace(
        **vars(parser.parse_args(argv, argparse.Namespace(**stored_values))) | list_values
    )


def _read_config_file(path: Path) -> dict[str, Any]:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise FormatError(f"{path}: file size {size:,} exceeds the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: not TOML in UTF-8: {error}") from None


def _read_environment(defaults: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, default in defaults.items():
        if text := os.environ.get(f"SIGNCAST_{name.upper()}", "").strip():
            values[name] = _BOOLEAN_VALUES.get(text.lower(), text) if default is False else text
            values[name] = text.split(";") if default == [] else values[name]
    return values


def _parse_values(
    parser: argparse.ArgumentParser, values: Mapping[str, Any], origin: object, base_directory: Path
) -> dict[str, Any]:
    """Validate `values` with `parser`, and resolve relative paths against `base_directory`.

    Error messages start with `origin`.
    """
    defaults = vars(parser.parse_args([]))
    result: dict[str, Any] = {}
    for key, value in values.items():
        name, flag = key.replace("-", "_"), "--" + key.replace("_", "-")
        if name not in defaults or name in result:
            close_matches = get_close_matches(name, defaults.keys() - result.keys(), 1)
            hint = f"; did you mean {close_matches[0].replace('_', '-')}?" if close_matches else ""
            raise SigncastError(f"{origin}: {key!r} is an unknown setting, or is given twice{hint}")
        items = value if isinstance(value, list) and defaults[name] == [] else [value]
        if defaults[name] is False:
            if not isinstance(value, bool):
                raise SigncastError(f"{origin}: {key} must be true or false, not {value!r}")
            argv = [flag] * value
        elif not all(type(item) in (str, int, float) for item in items):
            raise SigncastError(
                f"{origin}: {key} must be one string or number{', or a list' * (defaults[name] == [])}, "
                f"not {type(value).__name__}"
            )
        elif any(character < " " for item in items for character in str(item)):
            raise SigncastError(
                f"{origin}: {key} has a control character; put a path with backslashes in 'single quotes'"
            )
        elif any(not str(item) or str(item) != str(item).strip() for item in items):
            raise SigncastError(f"{origin}: {key} must not be empty, or start or end with a space")
        else:
            argv = [f"{flag}={item}" for item in items]
        try:
            result[name] = _resolve_paths(base_directory, vars(parser.parse_args(argv))[name])
        except argparse.ArgumentError as error:
            raise SigncastError(f"{origin}: {key}: {error.message}") from None
    return result


def _resolve_paths(base_directory: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_resolve_paths(base_directory, item) for item in value]
    if isinstance(value, dict):
        return {name: _resolve_paths(base_directory, item) for name, item in value.items()}
    return base_directory / value if isinstance(value, Path) else value
