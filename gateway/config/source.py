"""A config file as read: its data, and the line of each value, for the errors that name it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from json import detect_encoding
from pathlib import Path
from typing import Any

import click

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value


class ConfigError(click.ClickException):
    """Each line of the message names a file, a line and a fix. It never quotes a secret."""

    exit_code = 2
    files: Sequence[Path] = ()  # those read so far, a change in any of which may mend it

    def __init__(self, *mistakes: str) -> None:
        printable = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in m) for m in mistakes)
        super().__init__("\n".join(printable))


@dataclass
class Source:
    path: Path
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    repeats: list[tuple[Place, int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was skipped or assumed

    @property
    def is_named_yaml(self) -> bool:
        return self.path.suffix.lower() in (".yaml", ".yml")

    def mark(self, place: Place, line: int) -> None:
        if place in self.lines:
            self.repeats.append((place, line))
        self.lines.setdefault(place, line)

    def at(self, place: Place, message: str, line: int | None = None) -> str:
        """A message, headed by the file, the nearest known line, and the place."""
        known = (self.lines.get(place[:depth]) for depth in range(len(place), 0, -1))
        line = line or next(filter(None, known), 1)
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        return ": ".join(filter(None, [f"{self.path}:{line}", name.removeprefix("."), message]))

    def refuse_repeats(self, within: Iterable[Place] = ((),)) -> None:
        for top in within:
            for place, line in self.repeats:
                if place[: len(top)] == top:
                    fix = f"this key repeats line {self.lines[place]}; merge the two or remove one"
                    raise ConfigError(self.at(place, fix, line))


def decode_text(raw: bytes) -> str:
    """Text as editors and shells save it: UTF-8, -16 or -32, with any ends of line."""
    text = raw.decode(detect_encoding(raw)).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def why_unreadable(error: OSError | UnicodeDecodeError) -> str:
    if isinstance(error, OSError):
        return str(error.strerror).lower()
    line = error.object[: error.start].count(b"\n") + 1
    return f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8"


def dig(data: Any, place: Place) -> Any:
    for part in place:
        data = data.get(part) if isinstance(data, dict) else None
    return data


def workspace(path: Path) -> Path:
    """The folder that a file's relative paths start from."""
    folder = path.absolute().parent
    return folder.parent if folder.name in (".vscode", ".cursor", ".gemini", ".zed") else folder
