"""${VAR}, ${VAR:-default} and ${file:PATH} in a config's strings. $${ stands for a plain ${."""

import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from gateway.config.source import Place, decode_text, why_unreadable

# A default may itself hold references, one level deep.
REFERENCE = re.compile(r"\$\$\{|\$\{((?:[^{}]|\{[^{}]*\})*)\}")
VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)


class Variables:
    def __init__(self, values: Mapping[str, str], folder: Path) -> None:
        self.values = values
        self.folder = folder
        self.files: list[Path] = []  # each that was asked for, to be watched
        self.used: dict[str, str] = {}  # what each reference brought, to be masked

    def expand(self, text: str) -> str:
        """What a reference brings is never expanded again. Raises ValueError with the fix."""

        def value(match: re.Match[str]) -> str:
            return "${" if match[1] is None else self.used.setdefault(match[1], self._get(match[1]))

        return _usable(REFERENCE.sub(value, text))

    def read(self, name: str) -> str:
        path = self.folder / os.path.expanduser(name)
        self.files.append(path)
        try:
            return decode_text(path.read_bytes())
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} cannot be read: {why_unreadable(error)}") from None

    def read_env(self, name: str) -> dict[str, str]:
        found = dotenv_values(stream=io.StringIO(self.read(name)), interpolate=False)
        return {key: value for key, value in found.items() if value is not None}

    def _get(self, reference: str) -> str:
        if reference.startswith("file:"):
            return self.read(self.expand(reference.removeprefix("file:"))).rstrip("\n")
        if not (match := VARIABLE.fullmatch(reference.removeprefix("env:"))):
            raise ValueError("write ${VAR}, ${VAR:-default} or ${file:PATH}, or $${ for a plain ${")
        name, default = match.groups()
        if default is not None:
            return self.values.get(name) or self.expand(default)
        if name not in self.values:
            raise ValueError(
                f"the variable {name} is not set; export it, put {name}=… in "
                f"{self.folder / '.env'}, or write ${{{name}:-default}}"
            )
        return self.values[name]


def _usable(text: str) -> str:
    """No path, argument or header can hold these."""
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("remove the NUL, or half of a character, that this holds")
    return text


def map_strings(value: Any, change: Callable[[str, Place], Any], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: map_strings(item, change, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, (*place, index)) for index, item in enumerate(value)]
    return change(value, place) if isinstance(value, str) else value
