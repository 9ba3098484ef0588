"""How a command finds a gateway and speaks to it. The standard library's client starts fastest."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib import request as urllib
from urllib.parse import quote, urlencode, urlsplit

import click

from gateway.cli.home import Home, data_dir_option
from gateway.cli.output import Misuse, line, print_json

Command = Callable[..., Any]
_MEDIA_TYPES = ("application/json", "application/yaml")


class Failure(click.ClickException):
    """The gateway refused, or could not be reached (status 0)."""

    def __init__(self, message: str, status: int = 0, code: str = "unreachable") -> None:
        super().__init__(line(message))
        self.status = status
        self.code = code


class Reply(NamedTuple):
    status: int
    headers: Message
    body: Any


@dataclass
class Client:
    url: str
    key: str | None = field(repr=False)
    as_json: bool = False

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, query=query)

    def post(self, path: str, body: Any = None, **query: Any) -> Any:
        return self.request("POST", path, {} if body is None else body, query=query)

    def put(self, path: str, body: Any, **query: Any) -> Any:
        return self.request("PUT", path, body, query=query)

    def delete(self, path: str, **query: Any) -> Any:
        return self.request("DELETE", path, query=query)

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """The body of a successful reply. Anything else is a Failure."""
        reply = self.send(method, path, body, **options)
        is_ours = not reply.body or reply.headers.get_content_type() in _MEDIA_TYPES
        if reply.status >= 300 or not is_ours:
            raise self.failure(reply)
        return reply.body

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 120,
    ) -> Reply:
        """A reply of any status. Its body is parsed if it is JSON, and text if not."""
        if given := {name: value for name, value in (query or {}).items() if value is not None}:
            path += "?" + urlencode(given)
        sent, data = {"Accept": "application/json", "User-Agent": "toolbooth"}, None
        if body is not None:
            sent["Content-Type"], data = "application/json", json.dumps(body).encode()
        if self.key:
            sent["Authorization"] = f"Bearer {self.key}"
        request = urllib.Request(self.url + path, data, sent | dict(headers or {}), method=method)
        try:
            with self._opener.open(request, timeout=timeout) as response:
                text = response.read().decode(errors="replace")
            is_json = text and response.headers.get_content_type() == "application/json"
            return Reply(response.status, response.headers, json.loads(text) if is_json else text)
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            cause = getattr(cause, "strerror", None) or cause
            raise Failure(f"No answer from the gateway at {self.url}: {cause}") from None

    def failure(self, reply: Reply) -> Failure:
        match reply.body:
            case {"error": {"code": code, "message": message}}:
                if reply.status == 401:
                    message += " Pass --key, or set TOOLBOOTH_KEY."
                return Failure(message, reply.status, code)
        message = f"{self.url} answered {reply.status}, and not as a Toolbooth gateway does."
        return Failure(message, reply.status, "not_a_gateway")

    @functools.cached_property
    def _opener(self) -> urllib.OpenerDirector:
        # It has no handler for redirects, which would take the key along.
        opener = urllib.OpenerDirector()
        opener.add_handler(urllib.HTTPHandler())
        if urlsplit(self.url).scheme == "https":
            opener.add_handler(urllib.HTTPSHandler())
        if proxy := proxy_for(self.url):
            opener.add_handler(urllib.ProxyHandler({urlsplit(self.url).scheme: proxy}))
        return opener


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this gateway. A local one is reached directly."""
    parts = urlsplit(url)
    if parts.hostname in ("127.0.0.1", "localhost", "::1") or urllib.proxy_bypass(parts.netloc):
        return None
    proxy = urllib.getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def segment(text: str) -> str:
    """Text as one part of a path."""
    return quote(text, safe="")


def find(url: str | None, key: str | None, data_dir: Path | None, *, admin: bool = True) -> Client:
    """The gateway at `url`, else the local one, else a running demo."""
    key, url = tidy_key(key), None if url is None else _origin(url)
    home = Home(data_dir)
    for local in (home, home.demo):
        for running in local.gateways():
            if url in (None, running.url):  # the owner's key goes to no other address
                return Client(running.url, key or local.owner_key(running, admin=admin))
    if not url:
        raise Failure(
            f"No gateway is running on {home.folder}. Start one with `toolbooth serve`, "
            "or name one with --url and --key."
        )
    return Client(url, key)


def tidy_key(key: str | None) -> str | None:
    if key is None:
        return None
    if not (key := key.strip()):  # as from an unset variable, which must not mean the owner
        raise Misuse("The key is empty.")
    if not (key.isascii() and key.isprintable()):
        raise Misuse("The key has characters that no key has. Copy it again.")
    return key


def _origin(url: str) -> str:
    origin = url.strip().rstrip("/").removesuffix("/mcp")
    with suppress(ValueError):
        if re.fullmatch(r"(?i)https?://[\w.:\[\]-]+", origin):
            parts = urlsplit(origin)
            if parts.hostname and parts.port != 0:
                return origin
    raise Misuse("Write the gateway's URL as a scheme and a host, like https://tools.example.com.")


def client_options(command: Command) -> Command:
    option = functools.partial(click.option, show_envvar=True)
    options = [
        option("--url", envvar="TOOLBOOTH_URL", help="The gateway. Default: the local one."),
        option("--key", envvar="TOOLBOOTH_KEY", help="Your key. Default: the local owner's."),
        data_dir_option,
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    ]
    for add in reversed(options):
        command = add(command)
    return command


def with_client(command: Command, *, admin: bool = True) -> Command:
    """Add --url, --key, --data-dir and --json, and pass a Client as the first argument."""

    @client_options
    @functools.wraps(command)
    def run(
        *, url: str | None, key: str | None, data_dir: Path | None, as_json: bool, **rest: Any
    ) -> Any:
        try:
            client = find(url, key, data_dir, admin=admin)
            client.as_json = as_json
            return command(client, **rest)
        except Failure as failure:
            if as_json:
                print_json({"error": {"code": failure.code, "message": failure.message}})
            raise

    return run


def with_caller(command: Command) -> Command:
    """As `with_client`, but with the owner's client key: a call's own key can't approve it."""
    return with_client(command, admin=False)
