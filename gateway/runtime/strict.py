"""Strict schemas, by which an API constrains the model's arguments as it writes them.

A tool is made strict only if the model can still say all that it could before. Limits that strict
mode lacks move into descriptions; the gateway enforces them all the same.
"""

import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gateway.runtime.schemas import UNIONS, descend, referred, told, types, walk
from plumbing.codec import Json

_SHAPE = {"type", "description", "title", "enum", "const", "anyOf", "$ref", "$defs"}
_SHAPE |= {"properties", "required", "additionalProperties", "items"}
_BEYOND_STRICT = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}


class NotStrict(Exception):
    """Strict mode cannot express this schema."""


def for_anthropic(schema: Json) -> Json:
    def plain(node: Json) -> Json:
        # The API refuses these together.
        if node.keys() & {"enum", "const"} and isinstance(node.get("type"), list):
            node = {word: value for word, value in node.items() if word != "type"}
        return descend(node, plain)

    strict = plain(_closed(schema, _SHAPE, is_root=True))
    uses = {
        name: {referred(node) for node in walk(inner) if "$ref" in node}
        for name, inner in strict.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        raise NotStrict from None
    return strict


def for_openai(schema: Json) -> Json:
    """Every property is required, so one that was optional takes null for "left out"."""

    def required(node: Json) -> Json:
        node = descend(node, required)
        if "$ref" in node and len(node) > 1:  # a reference must stand alone
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if "properties" in node:
            node["properties"] = {
                name: inner if name in node.get("required", ()) else _nullable(inner, defs)
                for name, inner in node["properties"].items()
            }
            node["required"] = list(node["properties"])
        return node

    defs = schema.get("$defs", {})
    for node in walk(schema):
        for name, inner in node.get("properties", {}).items():
            # Null may mean "clear this" here, and the model would have to send it to say nothing.
            means_more = _takes_null(inner, defs) and inner.get("default", ...) is not None
            if means_more and name not in node.get("required", ()):
                raise NotStrict
    strict = required(_closed(schema, _SHAPE | _BOUNDS, is_root=True))
    nodes = list(walk(strict))
    if (
        sum(len(node.get("properties", ())) for node in nodes) > 5000
        or sum(len(node.get("enum", ())) for node in nodes) > 1000
        or any(len(node.get("enum", ())) > 250 and len(str(node["enum"])) > 15000 for node in nodes)
        or any(re.search(r'["\n]', text) for node in nodes for text in _literals(node))
        or _depth(strict) > 10
    ):
        raise NotStrict
    return strict


def without_nulls(value: Any, schemas: list[Json], defs: Json) -> Any:
    """Take out the nulls that stand for "left out". The value follows one of `schemas`."""
    if not isinstance(value, dict | list):
        return value
    shapes = _branches(schemas, defs)
    if isinstance(value, list):
        items = [shape["items"] for shape in shapes if isinstance(shape.get("items"), dict)]
        return [without_nulls(item, items, defs) for item in value]
    shapes = [shape for shape in shapes if _fits(value, shape)] or shapes
    kept = {}
    for name, inner in value.items():
        holders = [shape for shape in shapes if name in shape.get("properties", ())]
        declared = [shape["properties"][name] for shape in holders]
        optional = any(name not in shape.get("required", ()) for shape in holders)
        if inner is not None or not optional or any(_takes_null(each, defs) for each in declared):
            kept[name] = without_nulls(inner, declared, defs)
    return kept


def _closed(schema: Json, known: set[str], *, is_root: bool = False) -> Json:
    schema = _typed(schema)
    if "object" in types(schema):
        more = schema.get("additionalProperties", schema.get("unevaluatedProperties"))
        properties = schema.get("properties", {})
        takes_others = more is not False and (more is not None or not (properties or is_root))
        if takes_others or not set(schema.get("required", ())) <= set(properties):
            raise NotStrict
        schema |= {"properties": properties, "additionalProperties": False}
    if "array" in types(schema) and not isinstance(schema.get("items"), dict):
        raise NotStrict
    known_here = known | {"format"} if schema.get("format") in _FORMATS else known
    schema = told(schema, [word for word in schema if word not in known_here])
    return descend(schema, lambda inner: _closed(inner, known))


def _typed(original: Json) -> Json:
    """Exactly one of `type`, `anyOf` and `$ref` says what the value is."""
    schema = dict(original)
    if len(schema.get("allOf", ())) == 1:
        [inner] = schema.pop("allOf")
        if inner.keys() & schema.keys() & {"properties", "items", "anyOf", "oneOf", "$ref"}:
            raise NotStrict  # one would hide the other
        schema = inner | schema
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    literals = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if any(isinstance(literal, dict | list) for literal in literals):
        raise NotStrict
    if not schema.keys() & {"type", "anyOf", "$ref"}:
        names = {str: "string", bool: "boolean", int: "integer", float: "number"}
        found = list(dict.fromkeys(names.get(type(literal), "null") for literal in literals))
        if found or "properties" in schema:
            schema["type"] = found if len(found) > 1 else (*found, "object")[0]
    if (
        len(schema.keys() & {"type", "anyOf", "$ref"}) != 1
        or schema.keys() & {*_BEYOND_STRICT, "oneOf"}
        or (
            schema.keys() & {"properties", "additionalProperties"} and "object" not in types(schema)
        )
    ):
        raise NotStrict
    return schema


def _nullable(schema: Json, defs: Json) -> Json:
    if _takes_null(schema, defs):
        return schema
    if "anyOf" in schema:
        return schema | {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    if "type" in schema and not schema.keys() & {"enum", "const"}:
        return schema | {"type": [*types(schema), "null"]}
    about: Json = {word: schema[word] for word in ("description", "title") if word in schema}
    rest = {word: value for word, value in schema.items() if word not in about}
    return {"anyOf": [rest, {"type": "null"}], **about}


def _takes_null(schema: Json, defs: Json) -> bool:
    return any(
        "null" in (types(shape) or ["null"])
        and None in shape.get("enum", [None])
        and shape.get("const") is None
        and ("type" in shape or not shape.keys() & {*UNIONS, "$ref", "properties"})
        for shape in _branches([schema], defs)
    )


def _branches(schemas: list[Json], defs: Json) -> list[Json]:
    """The schemas, with all that their unions and references lead to."""
    found, waiting = dict[int, Json](), list(schemas)
    while waiting:
        if id(schema := waiting.pop()) not in found:
            found[id(schema)] = schema
            waiting += [branch for word in UNIONS for branch in schema.get(word, ())]
            waiting += [defs[referred(schema)]] if "$ref" in schema else []
    return list(found.values())


def _fits(value: Json, shape: Json) -> bool:
    """Whether an object is of this branch of a union, by its keys and its fixed values."""
    properties = shape.get("properties", {})
    return value.keys() == properties.keys() and all(
        inner is None
        or (
            inner == properties[name].get("const", inner)
            and inner in properties[name].get("enum", [inner])
        )
        for name, inner in value.items()
    )


def _literals(schema: Json) -> list[str]:
    written = [*schema.get("properties", ()), *schema.get("enum", ()), schema.get("const")]
    return [literal for literal in written if isinstance(literal, str)]


def _depth(schema: Json) -> int:
    inside = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    inside += [schema["items"]] if isinstance(schema.get("items"), dict) else []
    return ("type" in schema and bool(inside)) + max(map(_depth, inside), default=0)
