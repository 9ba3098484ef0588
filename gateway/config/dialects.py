"""The files of desktop clients and editors, put into our own form. What is left out is named."""

import re

from gateway.config.entries import RENAMED, Reader
from gateway.config.source import ConfigError, Place, Source, dig
from plumbing.codec import Json

TOPS: tuple[Place, ...] = (
    ("mcpServers",),
    ("mcp_servers",),
    ("context_servers",),
    ("mcp", "servers"),
    ("mcp.servers",),
    ("servers",),
)
# Sections of ours that count in a client's file too. To drop them would loosen a guard.
OUR_SECTIONS = {"public_url", "redis", "users", "sign_in", "anonymous", "rules", "limits"}
OUR_SECTIONS |= {"toolsets", "approvals", "redact", "return_urls", "audit", "caps"}


def translate(source: Source) -> Source:
    """The same Source if it is ours already."""
    tops = [top for top in TOPS if dig(source.data, top) is not None]
    if tops == [("servers",)] and not _is_vs_code(source):
        return source
    if not tops and source.is_named_yaml:
        return source
    if not tops and not source.data.keys() & OUR_SECTIONS:
        fix = "no MCP servers are here: expected `servers`, `mcpServers` or one of their relatives"
        raise ConfigError(source.at((), fix), *_project_notes(source))
    source.refuse_repeats([*tops, *((key,) for key in OUR_SECTIONS)])
    theirs = {"inputs", *(top[0] for top in tops)}
    is_ours = source.is_named_yaml or not tops
    kept = [k for k in source.data if k not in theirs and (is_ours or k in OUR_SECTIONS)]
    result = Source(source.path, {"servers": {}} | {key: source.data[key] for key in kept})
    result.lines = {
        place: line for place, line in source.lines.items() if place[:1] and place[0] in kept
    }
    for top in tops:
        _add_servers(source, top, result)
    result.notes = source.notes + _project_notes(source)
    return result


def _is_vs_code(source: Source) -> bool:
    if source.is_named_yaml:
        return False
    servers = source.data["servers"]
    entries = servers.values() if isinstance(servers, dict) else ()
    return (
        source.path.name == "mcp.json"
        or "inputs" in source.data
        or any(isinstance(e, dict) and e.keys() & {"type", "envFile", "dev"} for e in entries)
        or bool(re.search(r"\$\{(input:|workspaceFolder|userHome)", str(servers)))
    )


def _project_notes(source: Source) -> list[str]:
    projects = source.data.get("projects")
    return [
        source.at(("projects", folder), f"skipped one project's servers: {', '.join(servers)}")
        for folder in (projects if isinstance(projects, dict) else ())
        if isinstance(servers := dig(projects, (folder, "mcpServers")), dict) and servers
    ]


def _add_servers(source: Source, top: Place, result: Source) -> None:
    entries = dig(source.data, top)
    if not isinstance(entries, dict):
        raise ConfigError(source.at(top, "write the servers as names with their settings"))
    client = _client(source, entries)
    servers = result.data["servers"]
    for name, given in entries.items():
        if not isinstance(given, dict):
            source.notes.append(source.at((*top, name), "skipped: it is not a server's settings"))
            continue
        reader = Reader(source, (*top, name), client, dict(given))
        if (entry := reader.read()) is None:
            continue
        ours = _legal_name(name, servers)
        if ours != name:
            reader.note(f"named {ours} here")
        # A tidy prefix spares its tools the hash that a rewritten name gets.
        tidy = re.sub(r"[^A-Za-z0-9-]+", "_", ours).strip("_")
        taken = [*entries, *servers, *(other.get("prefix") for other in servers.values())]
        if tidy[:1].isalpha() and tidy not in [ours, *taken] and tidy.lower() != "gateway":
            entry.setdefault("prefix", tidy)
        servers[ours] = entry
        for place, line in source.lines.items():
            if place[: len(top) + 1] == (*top, name):
                rest = [RENAMED.get(str(part), part) for part in place[len(top) + 1 :]]
                result.lines[("servers", ours, *rest)] = line


def _legal_name(name: str, taken: Json) -> str:
    base = re.sub(r"(?:__+|[*/\x00-\x1f\xa0])+", "-", name).strip("- ") or "server"
    used = {"gateway", *map(str.casefold, taken)}
    names = (base if number == 1 else f"{base}-{number}" for number in range(1, len(used) + 2))
    return next(name for name in names if name.casefold() not in used)


def _client(source: Source, entries: Json) -> str:
    """Two clients give `url` and `timeout` meanings of their own."""
    keys = {key for entry in entries.values() if isinstance(entry, dict) for key in entry}
    path = source.path.absolute()
    if path.parent.name == ".gemini" or keys & {"httpUrl", "trust", "includeTools", "excludeTools"}:
        return "gemini"
    if path.name.startswith("cline") or keys & {"autoApprove", "transportType"}:
        return "cline"
    return ""
