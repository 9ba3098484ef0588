"""`toolbooth audit`: search, follow and export the record of calls."""

import csv
import io
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain, islice
from typing import Any

import click

from gateway.cli.client import Client, Failure, segment, with_client
from gateway.cli.output import Misuse, line, print_json, safe, say, table

Record = dict[str, Any]

_PAGE = 1000
_FORMATS = ("table", "jsonl", "csv")
_CALL = ("time", "user", "tool", "outcome", "duration_ms")
_COLUMNS = {
    "calls": (*_CALL, "run", "rule", "id", "arguments", "message"),
    "changes": ("time", "user", "action", "subject", "details"),
}
_IN_A_TABLE = _COLUMNS | {"calls": (*_CALL, "arguments")}


@click.command()
@click.option("--user", help="Only this user's calls.")
@click.option("--tool", metavar="PATTERN", help="Like github__*.")
@click.option("--outcome", help="ok, error, or a refusal's code such as denied.")
@click.option("--run", help="Only this run's.")
@click.option("--id", help="One call.")
@click.option("-n", "--limit", type=click.IntRange(0), default=50, help="The latest. Default: 50.")
@click.option("--all", "everything", is_flag=True, help="Every record that matches.")
@click.option("-f", "--follow", is_flag=True, help="Oldest first, then each call as it comes.")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="Default: table.")
@click.option("--changes", is_flag=True, help="What admins changed, in place of calls.")
@with_client
def command(
    client: Client,
    limit: int,
    everything: bool,
    follow: bool,
    form: str | None,
    changes: bool,
    **filters: str | None,
) -> None:
    """Search, follow and export the record of calls, newest first."""
    if changes and (follow or any(filters.values())):
        raise Misuse("--changes goes with neither filters nor --follow.")
    kind = "changes" if changes else "calls"
    head = _newest(client) if follow else ""
    most = None if everything else limit
    records: Iterator[Record] = islice(_past(client, kind, filters, most), most)
    if follow:
        past = list(records)
        start = max([head, *(record["cursor"] for record in past[:1])], key=_order)
        records = chain(reversed(past), _coming(client, filters, start))
    with suppress(KeyboardInterrupt) if follow else nullcontext():
        if form == "csv":
            _write_csv(_COLUMNS[kind], records)
        elif form == "jsonl" or (client.as_json and follow):
            for record in records:
                print_json(record, indent=None)
        elif client.as_json:
            print_json({kind: list(records)})
        elif follow:
            _write_lines(_IN_A_TABLE[kind], records)
        else:
            if not (found := list(records)) and filters["user"]:
                client.get(f"/v1/admin/users/{segment(filters['user'])}")  # fails if it is a slip
            _write_table(_IN_A_TABLE[kind], found)


def _past(client: Client, kind: str, filters: Record, most: int | None) -> Iterator[Record]:
    path = "/v1/admin/audit" if kind == "calls" else "/v1/admin/changes"
    size, before = min(most or _PAGE, _PAGE), None
    while True:
        page = client.get(path, **filters, limit=size, before=before)[kind]
        yield from page
        if len(page) < size or filters["id"]:
            return
        before = page[-1]["cursor"]


def _coming(client: Client, filters: Record, cursor: str) -> Iterator[Record]:
    """It outlasts a restart of the gateway, and goes on from where it was."""
    away = False
    while True:
        try:
            head = _newest(client)
            page = client.get("/v1/admin/audit", **filters, limit=_PAGE, after=cursor)["calls"]
        except Failure as failure:
            if failure.status not in (0, 502, 503, 504):
                raise
            if not away:
                say(f"{failure.message} Waiting for it.", err=True)
            away, head, page = True, cursor, []
        else:
            away = False
        yield from reversed(page)
        cursor = page[0]["cursor"] if page else cursor
        if len(page) < _PAGE:
            cursor = max(cursor, head, key=_order)  # what did not match need not be sifted again
            time.sleep(0.5)


def _newest(client: Client) -> str:
    latest = client.get("/v1/admin/audit", limit=1)["calls"]
    return str(latest[0]["cursor"]) if latest else "0-0"


def _order(cursor: str) -> list[int]:
    return [int(part) for part in cursor.split("-")]


def _cells(columns: Sequence[str], record: Record) -> list[str]:
    details = {k: v for k, v in record.items() if k not in (*columns, "cursor") and v is not None}
    values = [details if column == "details" else record.get(column) for column in columns]
    return [value if isinstance(value, str) else _json(value) for value in values]


def _json(value: Any) -> str:
    text = "" if value is None else json.dumps(value, ensure_ascii=False)
    return text if safe(text) == text else json.dumps(value)  # safe to print, and still JSON


def _row(columns: Sequence[str], record: Record) -> list[str]:
    shown = record | {"outcome": "unfinished"} if record.get("unfinished") else record
    return _cells(columns, shown)


def _write_table(columns: Sequence[str], records: list[Record]) -> None:
    rows = [_row(columns, record) for record in records]
    notes = [record.get("message") for record in records]
    table(columns, rows, empty="No record matches.", notes=notes)


def _write_lines(columns: Sequence[str], records: Iterator[Record]) -> None:
    for record in records:
        cells = zip(map(line, _row(columns, record)), (24, 12, 28, 16, 8, 0), strict=True)
        say("  ".join(cell.ljust(width) for cell, width in cells))
        if note := record.get("message"):
            say(f"  {line(note)}", dim=True)


def _write_csv(columns: Sequence[str], records: Iterator[Record]) -> None:
    for row in chain([columns], (_cells(columns, record) for record in records)):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerow(map(_inert, row))
        click.echo(text.getvalue().encode(), nl=False)


def _inert(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = safe(cell)
    starts = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
    return f"'{text}" if text[:1].isspace() or text.startswith(starts) else text
