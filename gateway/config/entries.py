"""One server's entry in a client's file, put into our own form."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.config.remote import unwrap
from gateway.config.source import ConfigError, Place, Source, dig, workspace
from gateway.config.variables import REFERENCE, VARIABLE, map_strings
from plumbing.codec import Json

KEPT = {"command", "args", "env", "cwd", "url", "headers", "disabled", "auth", "prefix", "pin"}
KEPT |= {"labels", "shared", "protocol", "sampling", "sandbox", "hosted", "allow"}
RENAMED = {"serverUrl": "url", "httpUrl": "url", "http_headers": "headers", "envFile": "env_file"}
PROMPT_SKIPS = ("autoApprove", "alwaysAllow", "trust")


@dataclass
class Reader:
    """Each step takes from `left` the keys that it understands."""

    source: Source
    place: Place
    client: str
    left: Json

    def note(self, message: str, *keys: str) -> None:
        self.source.notes.append(self.source.at((*self.place, *keys), message))

    def _take_plain(self) -> Json:
        left = self.left = {k: v for k, v in self.left.items() if v not in (None, [], {})}
        if isinstance(left.get("command"), dict):  # Zed's {path, args, env}
            left |= {key: value for key, value in left.pop("command").items() if value}
            left["command"] = left.pop("path", None)
        if "httpUrl" in left:
            left.update(url=left.pop("httpUrl"), type="http")
        entry = {RENAMED.get(k, k): left.pop(k) for k in list(left) if k in KEPT or k in RENAMED}
        if left.pop("enabled", True) is False:
            entry["disabled"] = True
        for key, value in entry.items():
            if key in ("command", "url") and isinstance(value, str):
                entry[key] = value.strip()
            elif key in ("env", "headers") and isinstance(value, dict):
                entry[key] = {name: text for name, text in value.items() if text is not None}
        return entry

    def read(self) -> Json | None:
        entry: Json = map_strings(self._take_plain(), self._references)
        transport = self._transport()
        entry |= self._timeout() | self._tools() | self._credentials(entry)
        if "url" in entry and transport == "sse":
            entry["transport"] = "sse"
        self._split_command(entry)
        for option in unwrap(entry):
            self.note(f"skipped mcp-remote's option {option}")
        if reason := self._unusable(entry, transport):
            self.note(f"skipped: {reason}")
            return None
        for key in ("args", "env", "cwd", "env_file") if "url" in entry else ("headers",):
            if entry.pop(key, None):
                self.note("skipped: it does nothing for this kind of server", key)
        for key in self.left:
            why = (
                "it only skips a client's prompts" if key in PROMPT_SKIPS else "it has no use here"
            )
            self.note(f"skipped: {why}", key)
        return entry

    def _transport(self) -> str:
        named = [self.left.pop(key, None) for key in ("type", "transportType", "transport")]
        return str(next(filter(None, named), "sse" if self.client else "")).lower()

    def _unusable(self, entry: Json, transport: str) -> str | None:
        words = [entry.get("command"), *_listed(entry.get("args"))]
        names = {Path(str(word)).name for word in words}
        if self.place[-1] == "toolbooth" or {"toolbooth", "stdio"} <= names:
            return "it is this gateway"
        if transport in ("ws", "websocket"):
            return "WebSocket is not a transport of MCP"
        if not (entry.get("command") or entry.get("url") or entry.get("hosted")):
            return "it has no command and no URL"
        return None

    def _split_command(self, entry: Json) -> None:
        """Cursor takes a whole command line as `command`."""
        command = entry.get("command")
        if isinstance(command, str) and "args" not in entry and re.match(r"[\w-]+\s+\S", command):
            try:
                entry["command"], *entry["args"] = shlex.split(command.replace("\xa0", " "))
            except ValueError:
                raise ConfigError(
                    self.source.at(self.place, "close the quote in `command`")
                ) from None

    def _timeout(self) -> Json:
        if "tool_timeout_sec" in self.left:
            return {"timeout": self.left.pop("tool_timeout_sec")}
        if (timeout := self.left.pop("timeout", None)) is None:
            return {}
        with suppress(ValueError):
            timeout = float(timeout) if isinstance(timeout, str) else timeout
        if not isinstance(timeout, int | float) or self.client == "cline":
            return {"timeout": timeout}
        if not self.client and timeout >= 1000:
            self.note("read as milliseconds", "timeout")
        in_ms = self.client == "gemini" or timeout >= 1000
        return {"timeout": timeout / 1000 if in_ms else timeout}

    def _tools(self) -> Json:
        tools = self.left.pop("tools") if isinstance(self.left.get("tools"), dict) else {}
        given = dig(self.source.data, self.place)
        for key in ("includeTools", "enabled_tools"):
            if given.get(key) is not None:  # an empty list allows none
                names = _listed(self.left.pop(key, None))
                tools |= {"*": {"hidden": True}} | {str(n): {"hidden": False} for n in names}
        for key in ("excludeTools", "disabled_tools", "disabledTools"):
            tools |= {str(name): {"hidden": True} for name in _listed(self.left.pop(key, None))}
        return {"tools": tools} if tools else {}

    def _credentials(self, entry: Json) -> Json:
        """Codex names the variables that hold them."""
        named = self.left.pop("env_http_headers", {})
        headers = {k: f"${{{v}}}" for k, v in named.items()} if isinstance(named, dict) else {}
        if (variable := self.left.pop("bearer_token_env_var", None)) is not None:
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        env = {str(name): f"${{{name}:-}}" for name in _listed(self.left.pop("env_vars", None))}
        return {
            key: added | entry.get(key, {})
            for key, added in {"headers": headers, "env": env}.items()
            if added and isinstance(entry.get(key, {}), dict)
        }

    def _references(self, text: str, place: Place) -> str:
        if self.client == "gemini":
            text = re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
        elif place[0] in ("env", "headers"):  # a Gemini file need show no other sign
            text = re.sub(r"^((?:Bearer )?)\$([A-Z_][A-Z0-9_]*)$", r"\1${\2}", text)
        return REFERENCE.sub(self._reference, text)

    def _reference(self, match: re.Match[str]) -> str:
        name = match[1]
        folder = workspace(self.source.path)
        known = {"workspaceFolder": folder, "workspaceRoot": folder, "userHome": Path.home()}
        known |= {
            "workspaceFolderBasename": Path(folder.name),
            "pathSeparator": Path("/"),
            "/": Path("/"),
        }
        if name is None or name.startswith("file:"):
            return match[0]
        if name in known:
            return str(known[name])
        if name.startswith("input:"):
            return self._input(name.removeprefix("input:"))
        name = name.removeprefix("env:")
        return f"${{{name}}}" if VARIABLE.fullmatch(name) else f"${match[0]}"

    def _input(self, name: str) -> str:
        """VS Code would ask for this. We take it from a variable."""
        variable = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII).upper()
        self.note(f"the input {name} is read from the variable {variable}")
        inputs = self.source.data.get("inputs") or dig(self.source.data, ("mcp", "inputs"))
        for asked in _listed(inputs):
            if dig(asked, ("id",)) == name and asked.get("default"):
                return f"${{{variable}:-{asked['default']}}}"
        return f"${{{variable}}}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
