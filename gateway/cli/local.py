"""The commands that work on this machine. Each imports its work as it runs, so help is quick."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gateway.cli.home import CONFIG, FILE, PORT, Home, data_dir_option, locate, usual_port
from gateway.cli.output import print_json

PORTS = click.IntRange(0, 65535)
SECONDS = click.FloatRange(0, min_open=True)

config_argument = click.argument("config", required=False, type=FILE)
command = partial(click.command, context_settings={"show_default": True})


@command()
@click.option("--port", type=PORTS, metavar="N", help=f"Default: {PORT}, else any free one.")
@data_dir_option
@click.option("--once", is_flag=True, help="Stop after the tour.")
def demo(port: int | None, data_dir: Path | None, once: bool) -> None:
    """See a whole gateway at work: two local servers, two users, and real calls.

    It needs no account and no network, serves until Ctrl-C, and throws its data away.
    """
    from gateway.cli.demo import demo

    demo(usual_port() if port is None else port, data_dir, once)


@command()
@click.option("--from", "origin", type=FILE, help="A client's file. It is never changed.")
@click.option("--output", "-o", default=CONFIG, type=FILE, help="Where to write.")
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
def init(origin: Path | None, output: Path, force: bool) -> None:
    """Write a commented config with starting rules, and print what to paste into each client.

    Secrets in the client's file go to a .env beside the new one, which only refers to them.
    """
    from gateway.cli.init import init

    init(origin, output.absolute(), force)


@command()
@config_argument
@click.option("--offline", is_flag=True, help="Only read the file; start and reach nothing.")
@click.option("--wait", default=60, type=SECONDS, metavar="S", help="Seconds to give each server.")
@data_dir_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every finding.")
def check(
    config: Path | None, offline: bool, wait: float, data_dir: Path | None, as_json: bool
) -> None:
    """Validate a config, reach each server, lint its tools, and print the callback URLs.

    It uses a throw-away store, so a running gateway is not disturbed. The exit status is 2 for a
    mistake in the file, and 1 if a server, Redis or the sign-in provider cannot be used.
    """
    from gateway.cli.check import check

    check(locate(config), Home(data_dir), offline, wait, as_json)


@command()
@config_argument
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=PORT, type=PORTS, metavar="N", help="0 takes any free one.")
@data_dir_option
@click.option("--workers", default=1, type=click.IntRange(1), metavar="N", help="Processes to run.")
@click.option("--until-idle", type=float, hidden=True)  # for the gateway that `stdio` starts
def serve(
    config: Path | None,
    host: str,
    port: int,
    data_dir: Path | None,
    workers: int,
    until_idle: float | None,
) -> None:
    """Run the gateway, until Ctrl-C or SIGTERM. Edits of the config apply as it runs.

    CONFIG is a toolbooth.yaml, or a desktop client's own file. Default: toolbooth.yaml here, else
    in your config folder.
    """
    from gateway.config.load import load_file

    loaded = load_file(locate(config))  # first, so that a mistake is reported at once
    from gateway.cli.serve import serve

    serve(loaded, Home(data_dir), host, port, workers, until_idle)


@command()
@config_argument
@click.option("--url", help="A gateway elsewhere. Also TOOLBOOTH_URL.")
@click.option("--key", envvar="TOOLBOOTH_KEY", help="Also TOOLBOOTH_KEY. Default: the owner's.")
@click.option("--toolset", metavar="NAME", help="Serve only this toolset.")
@data_dir_option
@click.option(
    "--linger",
    default=300,
    type=SECONDS,
    metavar="S",
    help="Seconds that a gateway started here outlasts its last client.",
)
def stdio(**given: Any) -> None:
    """Serve the gateway's tools on stdin and stdout, for clients that only launch commands.

    All such clients share the data folder's gateway. If none runs, one is started on CONFIG.
    """
    from gateway.cli.stdio import stdio

    stdio(**given)


@command()
def schema() -> None:
    """Print the JSON Schema of the config file, for editors."""
    from gateway.config.schema import file_schema

    print_json(file_schema())
