"""`toolbooth init`: a governed config, from the file that a client already has."""

import json
import os
import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import yaml
from platformdirs import user_config_path

from gateway.cli.output import Misuse, say
from gateway.config import clients, syntax
from gateway.config.dialects import translate
from gateway.config.load import ConfigError, anchor_paths, load_file
from gateway.config.schema import file_schema
from gateway.config.secrets import replace_secrets
from gateway.config.source import Source, workspace
from gateway.config.variables import Variables
from plumbing.codec import Json

SCHEMA = "toolbooth.schema.json"
HEAD = f"""\
# yaml-language-server: $schema=./{SCHEMA}
#
# Edits apply while the gateway runs, and `toolbooth check` tries them first.
# ${{NAME}} comes from the environment, or from the .env file beside this one.

# Each server's tools are served as SERVER__TOOL. A server is one of:
#   {{url: "https://mcp.linear.app/mcp", auth: oauth}}   each user connects their own account
#   {{command: uvx, args: [mcp-server-git]}}             a process for each user
#   {{hosted: fetch, allow: ["*.python.org"]}}           also clock, openapi and code
"""
STARTS = {
    "rules": """\
# What no rule allows is denied. In any order, deny beats approve, and approve beats allow.
rules:
  - allow: "*"
    to: [owner]  # you. Add others under `users`, and name them or their groups here
  - approve: "*"
    when: tool.destructive  # a tool counts as destructive unless its server says otherwise
    reason: This tool may destroy something.
""",
    "limits": """\
limits:
  - {rate: 600/minute, per: user}
""",
}


def init(origin: Path | None, output: Path, force: bool) -> None:
    if output.exists() and not force:
        raise Misuse(f"{output} exists. Replace it with --force, or choose another with --output.")
    if origin := origin or _offer():
        source = translate(syntax.read(origin))
        source.refuse_repeats()
        if output.exists() and output.samefile(source.path):
            raise Misuse("The client's file is never changed. Choose another --output.")
    else:
        source = Source(output, {"servers": {"clock": {"hosted": "clock"}}})
    for note in source.notes:
        say(note, err=True)
    try:
        _write(source, output)
    except ValueError as error:  # about the .env that is there
        raise click.ClickException(str(error)) from None
    try:
        load_file(output)
    except ConfigError as error:
        say(f"Still to do:\n{error.message}", fg="yellow")
    say("\nIn your client, put this in place of its own servers:")
    for client, snippet in clients.snippets([*clients.own_command(), "stdio", str(output)]).items():
        say(f"\n{client}", bold=True)
        say(snippet)
    say(
        "\nNext: `toolbooth check` reaches each server, and `toolbooth serve` serves over HTTP too."
    )


def _offer() -> Path | None:
    found = []
    for path, client in clients.files_here().items():
        with suppress(ConfigError):
            if servers := translate(syntax.read(path)).data.get("servers"):
                found.append(path)
                say(f"{len(found)}. {client}, in {path}: {', '.join(servers)}")
    if not found:
        return None
    if not sys.stdin.isatty():
        say("To take the servers of one of these: toolbooth init --force --from FILE")
        return None
    numbers = click.Choice(range(len(found) + 1))
    question = "Whose servers shall it serve? Type the number, or 0 for none"
    choice: int = click.prompt(question, default=1, type=numbers, show_choices=False)
    return found[choice - 1] if choice else None


def _write(source: Source, output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    data = dict(source.data)
    if workspace(source.path) != output.parent:
        # A project's servers run in the project. A client's settings folder means nothing to them.
        is_project = not source.path.absolute().is_relative_to(user_config_path())
        anchor_paths(data, workspace(source.path), run_there=is_project)
    env_file = output.with_name(".env")
    kept = Variables({}, output.parent).read_env(".env") if env_file.exists() else {}
    moved: dict[str, str] = {}

    def move(server: str, name: str, secret: str) -> str:
        if "${" in secret:
            return secret
        base = re.sub(r"^(?=\d)|[^A-Z0-9]+", "_", f"{server}_{name}".upper())
        taken = kept | moved | os.environ
        names = (f"{base}_{n}".removesuffix("_1") for n in range(1, len(taken) + 2))
        variable = next(name for name in names if taken.get(name, secret) == secret)
        if variable not in kept:
            moved[variable] = secret
        return f"${{{variable}}}"

    servers = data.pop("servers", None) or {}
    if isinstance(servers, dict):
        for name, entry in servers.items():
            if isinstance(entry, dict):
                servers[name] = replace_secrets(entry, partial(move, name))
    if moved:
        _add_variables(env_file, moved)
        say(f"Put {', '.join(moved)} in {env_file}. Keep that file out of version control.")
    sections = [HEAD + _yaml({"servers": servers})]
    sections += [_yaml({key: value}) for key, value in data.items()]
    sections += [text for key, text in STARTS.items() if key not in data]
    output.write_text("\n".join(sections), encoding="utf-8")
    output.with_name(SCHEMA).write_text(json.dumps(file_schema(), indent=2) + "\n")
    say(f"Wrote {output}, with {', '.join(map(str, servers)) or 'no servers'}.")


def _add_variables(path: Path, values: dict[str, str]) -> None:
    path.touch(0o600)
    path.chmod(0o600)
    with path.open("a", encoding=json.detect_encoding(path.read_bytes())) as file:
        file.write("\n" if file.tell() else "")
        file.writelines(f"{k}={json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items())


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: list[object]) -> yaml.SequenceNode:  # type: ignore[override]
        is_flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)


_Dumper.add_representer(list, _Dumper.represent_list)


def _yaml(value: Json) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
