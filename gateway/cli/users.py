"""`toolbooth users`: list, add, disable and remove users."""

from typing import Any

import click

from gateway.cli.client import Client, segment, with_client
from gateway.cli.listing import Listing, all_pages, report
from gateway.cli.output import line, print_json, say, table

command = Listing("users", help="List, add, disable and remove users. With no command, list them.")


def _path(id: str, under: str = "users") -> str:
    return f"/v1/admin/{under}/{segment(id)}"


def _flags(user: dict[str, Any]) -> str:
    return " ".join(flag for flag in ("admin", "disabled") if user[flag])


@command.command("list")
@click.option("--search", metavar="TEXT", help="Only ids that hold this.")
@click.option("--group", help="Only its members.")
@with_client
def list_users(client: Client, search: str | None, group: str | None) -> None:
    """Every user."""
    users = all_pages(client, "/v1/admin/users", "users", q=search, group=group)
    if client.as_json:
        return print_json({"users": users})
    rows = ([u["id"], u["source"], _flags(u), ", ".join(u["groups"])] for u in users)
    return table(("id", "source", "flags", "groups"), rows, empty="No user matches.")


@command.command()
@click.argument("id")
@with_client
def show(client: Client, id: str) -> None:
    """One user, with their keys, clients, connections and labels."""
    user = client.get(_path(id))
    report(client, user, f"{user['id']} ({user['source']}) {_flags(user)}")
    parts = {
        "groups": user["groups"],
        "connections": [f"{name} ({status})" for name, status in user["connections"].items()],
        "keys": [f"{key['id']} {key['label']}".strip() for key in user["keys"]],
        "clients": [f"{grant['id']} {grant['label']}" for grant in user["clients"]],
        "labels": user["labels"],
    }
    for name, values in () if client.as_json else parts.items():
        say(f"  {name:<13}{line(', '.join(values)) or 'none'}")


@command.command()
@click.argument("id")
@click.option("--group", "groups", multiple=True, help="Give it once for each group.")
@click.option("--admin", is_flag=True, help="May manage the gateway.")
@click.option("--acts-for", multiple=True, metavar="PATTERN", help="An application's end users.")
@click.option("--connect-url", help="Where an application's users connect an account.")
@click.option("--approves", is_flag=True, help="An application may relay its users' decisions.")
@with_client
def add(client: Client, id: str, **entry: Any) -> None:
    """Add a user, or replace their entry."""
    reply = client.put(_path(id), entry)
    report(client, reply, f"{id} is saved. `toolbooth keys add` makes them a key.")


@command.command()
@click.argument("id")
@with_client
def disable(client: Client, id: str) -> None:
    """Refuse a user from now on. Their keys, connections and approvals end."""
    report(client, _switch(client, id, disabled=True), f"{id} is disabled.")


@command.command()
@click.argument("id")
@with_client
def enable(client: Client, id: str) -> None:
    """Let a disabled user in again."""
    report(client, _switch(client, id, disabled=False), f"{id} is enabled. Old keys stay ended.")


@command.command()
@click.argument("id")
@with_client
def remove(client: Client, id: str) -> None:
    """Remove a user and all they have. Their audit records stay."""
    report(client, client.delete(_path(id)), f"{id} is removed.")


@command.command()
@click.argument("id")
@with_client
def access(client: Client, id: str) -> None:
    """What a user can call, and why."""
    reply = client.get(_path(id, "access"))
    if client.as_json:
        return print_json(reply)
    rows = ([tool["tool"], tool["effect"], tool["why"]] for tool in reply["tools"])
    return table(("tool", "effect", "why"), rows, empty="No server has listed a tool yet.")


@command.command()
@click.argument("id")
@click.argument("server")
@with_client
def disconnect(client: Client, id: str, server: str) -> None:
    """End a user's connection to a server."""
    reply = client.delete(_path(id, f"connections/{segment(server)}"))
    report(client, reply, f"{id} is disconnected from {server}.")


@command.command()
@click.argument("id")
@with_client
def clear_labels(client: Client, id: str) -> None:
    """Take the labels off all of a user's runs."""
    report(client, client.delete(_path(id, "labels")), f"The runs of {id} carry no labels now.")


def _switch(client: Client, id: str, *, disabled: bool) -> Any:
    return client.put(_path(id), client.get(_path(id))["entry"] | {"disabled": disabled})
