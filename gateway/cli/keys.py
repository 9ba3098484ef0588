"""`toolbooth keys`: make and revoke API keys."""

from typing import Any

import click

from gateway.cli.client import Client, segment, with_client
from gateway.cli.listing import Listing, report
from gateway.cli.output import print_json, say, table

command = Listing("keys", help="Make and revoke API keys. With no command, list them.")


@command.command("list")
@click.option("--user", help="Only this user's.")
@with_client
def list_keys(client: Client, user: str | None) -> None:
    """The keys that have been made. Those in the config file are not listed."""
    reply = client.get("/v1/admin/keys", user=user)
    if client.as_json:
        return print_json(reply)
    fields = ("id", "user", "created", "expires", "toolset", "label")
    rows = ([key[field] for field in fields] for key in reply["keys"])
    empty = f"No key is {user}'s." if user else "No keys yet. Make one: toolbooth keys add USER"
    return table(fields, rows, empty=empty)


@command.command()
@click.argument("user")
@click.option("--label", default="", help="What it is for.")
@click.option("--expires-in", metavar="DURATION", help="Like 12h or 30d. Default: never.")
@click.option("--toolset", help="All that it may use.")
@click.option("--metrics-only", is_flag=True, help="It opens /metrics and nothing else.")
@click.option("--no-admin", is_flag=True, help="Without the user's admin powers, as for a client.")
@with_client
def add(client: Client, no_admin: bool, **wanted: Any) -> None:
    """Make a key. It alone goes to stdout, this once."""
    made = client.post("/v1/admin/keys", wanted | {"admin": not no_admin})
    report(client, made, made["key"])
    if not client.as_json:
        say(f"Its id is {made['id']}. The key is not shown again.", err=True)


@command.command()
@click.argument("id")
@with_client
def revoke(client: Client, id: str) -> None:
    """End a key, and all that was made from it."""
    report(client, client.delete(f"/v1/admin/keys/{segment(id)}"), "The key is revoked.")


@command.command()
@click.argument("id")
@with_client
def revoke_client(client: Client, id: str) -> None:
    """End the grant that a user gave to a client. `users show` lists them."""
    report(client, client.delete(f"/v1/admin/clients/{segment(id)}"), "The grant is revoked.")
