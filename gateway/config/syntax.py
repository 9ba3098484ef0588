"""YAML, JSON with comments, and TOML, each read into a Source."""

import json
import re
import tomllib
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from gateway.config.source import ConfigError, Place, Source, decode_text, why_unreadable

MAX_GROWTH = 2_000_000  # characters; YAML's aliases can make a few lines stand for billions

# What a copy from a web page brings along: a code fence, and no-break spaces around a key.
_FENCE = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)
_SPACING = re.compile(r"(?m)^[ \xa0-]*(?:[\w.]+[ \xa0]*[:=][ \xa0]*)?")
# An unclosed string or comment matches too, or its end would be sought again from each later start.
_STRING = r'"(?:[^"\\\n]|\\.)*"?'
_COMMENT = re.compile(rf"//[^\n]*|/\*[\s\S]*?\*/|[\xa0\x1a]|({_STRING}|/\*[\s\S]*)")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_JSON_TOKEN = re.compile(rf"({_STRING})(\s*:)?|[{{}}\[\],\n]")
_TOML_KEY = re.compile(r"\[\[?(?P<table>[^=]+?)\]\]?\s*(#.*)?$|(?P<key>[^#=\[]+)=")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def read(path: Path) -> Source:
    try:
        return parse(decode_text(path.read_bytes()), path)
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path}: cannot be read: {why_unreadable(error)}") from None


def parse(text: str, path: Path) -> Source:
    source = Source(path)
    text = _FENCE.sub(r"\1\2", text)
    text = _SPACING.sub(lambda match: match[0].replace("\xa0", " "), text)
    try:
        if path.suffix.lower() == ".toml" or re.search(r"(?m)^\[mcp_servers[.\]]", text):
            _read_toml(source, text)
        elif not source.is_named_yaml and re.match(r"\s*(\{|//|/\*)", text):
            _read_json(source, text)
        else:
            _read_yaml(source, text)
    except RecursionError:
        raise ConfigError(source.at((), "this is nested too deeply")) from None
    if source.data is None:
        raise ConfigError(source.at((), "the file is empty; `toolbooth init` writes a start"))
    if not isinstance(source.data, dict):
        raise ConfigError(source.at((), "write keys and values, starting with `servers:`"))
    return source


def _read_yaml(source: Source, text: str) -> None:
    if text.lstrip().startswith("{"):
        with suppress(ConfigError):
            return _read_json(source, text)
    try:
        root = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if error.context_mark and str(error.context).endswith(("quoted scalar", "simple key")):
            mark = error.context_mark  # where the unfinished thing began
        row = mark.line if mark else 0
        fix = _yaml_fix("".join(text.split("\n")[row : row + 1]))
        raise ConfigError(source.at((), f"not YAML: {error.problem}; {fix}", row + 1)) from None
    except yaml.reader.ReaderError as error:
        row = text.encode()[: error.position].count(b"\n")
        raise ConfigError(source.at((), "remove the control character", row + 1)) from None
    if root:
        _refuse_growth(source, root, 10 * len(text) + MAX_GROWTH)
        source.data = _yaml_value(source, root, ())
    return None


def _refuse_growth(source: Source, root: yaml.Node, most: int) -> None:
    """Measure what the aliases stand for before writing any out, looking at each node once."""
    sizes: dict[yaml.Node, int] = {}

    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 10 + len(node.value)
        if node not in sizes:
            sizes[node] = most  # what it counts for inside itself
            parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes[node] = 10 + sum(map(size, parts))
        if sizes[node] > most:
            fix = "this holds itself, or its aliases stand for far too much; use fewer"
            raise ConfigError(source.at((), fix, node.start_mark.line + 1))
        return sizes[node]

    size(root)


def _yaml_fix(line: str) -> str:
    if re.match(r" *\t", line):
        return "indent with spaces, not tabs"
    if "${" in line or "*" in line:
        return 'put quotes around a value that has * or ${…}, like "*__read*"'
    return "check the indentation, the brackets and the quotes"


def _yaml_value(source: Source, node: yaml.Node, place: Place) -> Any:
    if not node.tag.startswith("tag:yaml.org,2002:"):
        raise ConfigError(source.at(place, "put quotes around a value that starts with !"))
    if isinstance(node, yaml.ScalarNode):
        is_text = node.style or (node.tag.endswith(":str") and node.value)
        return node.value if is_text else _plain(node.value)
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            source.mark((*place, index), item.start_mark.line + 1)
        return [_yaml_value(source, item, (*place, i)) for i, item in enumerate(node.value)]
    mapping = {}
    for key, value in _pairs(source, node, place):
        source.mark((*place, key.value), key.start_mark.line + 1)
        mapping[key.value] = _yaml_value(source, value, (*place, key.value))
    return mapping


def _pairs(source: Source, node: yaml.Node, place: Place) -> list[tuple[yaml.Node, yaml.Node]]:
    """A mapping's own entries, and those that `<<` brings and it does not override."""
    if not isinstance(node, yaml.MappingNode) or not all(
        isinstance(key, yaml.ScalarNode) for key, _ in node.value
    ):
        raise ConfigError(source.at(place, "write `key: value`, and quote a value with { or ["))
    pairs = [(key, value) for key, value in node.value if not key.tag.endswith(":merge")]
    taken = {key.value for key, _ in pairs}
    for merged in (value for key, value in node.value if key.tag.endswith(":merge")):
        for base in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
            brought = [pair for pair in _pairs(source, base, place) if pair[0].value not in taken]
            taken.update(key.value for key, _ in brought)
            pairs += brought
    return pairs


def _plain(text: str) -> Any:
    """Only what would be written back the same is a number: 1.10, 007 and dates stay as typed."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(text)) == text:
                return kind(text)
    return text


def _read_json(source: Source, text: str) -> None:
    for extra in (_COMMENT, _LAST_COMMA):  # blanked, so that every line keeps its number
        text = extra.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    try:
        source.data = json.loads(text, parse_float=_plain, parse_int=_plain)
    except json.JSONDecodeError as error:
        fix = "check the commas, the brackets and the straight double quotes"
        if "escape" in error.msg:
            fix = "write each backslash twice"
        elif text.startswith("/*", error.pos):
            fix = "close the comment with */"
        message = f"not JSON at column {error.colno}: {error.msg.removesuffix(' at')}; {fix}"
        raise ConfigError(source.at((), message, error.lineno)) from None
    place: list[str | int] = []
    line = 1
    for token in _JSON_TOKEN.finditer(text):
        if token[2]:
            place[-1] = json.loads(token[1])
            source.mark(tuple(place), line)
        elif token[0] in ("}", "]"):
            place.pop()
        elif token[0] == "," and isinstance(place[-1], int):
            place[-1] += 1
        elif token[0] in ("{", "[") or token[1]:
            source.lines.setdefault(tuple(place), line)
            place += {"{": [""], "[": [0]}.get(token[0], [])  # type: ignore[arg-type]
        line += token[0].count("\n")


def _read_toml(source: Source, text: str) -> None:
    try:
        source.data = tomllib.loads(text)
    except ValueError as error:
        found = re.search(r"line (\d+)", str(error))
        line = int(found[1]) if found else text.count("\n")
        raise ConfigError(source.at((), f"not TOML: {error}", line)) from None
    table: Place = ()
    for number, row in enumerate(text.split("\n"), 1):
        if match := _TOML_KEY.match(row.strip()):
            with suppress(tomllib.TOMLDecodeError):  # a line inside a long string or array
                place = _toml_place(match["table"] or match["key"])
                table, place = (place, ()) if match["table"] else (table, place)
                source.lines.setdefault(table + place, number)


def _toml_place(dotted: str) -> Place:
    place: Place = ()
    value = tomllib.loads(f"{dotted} = 0")
    while isinstance(value, dict):
        ((name, value),) = value.items()
        place += (name,)
    return place
