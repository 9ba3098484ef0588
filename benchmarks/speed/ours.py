"""Toolbooth with everything on: a key, a rule with a condition, validation, a rate limit, the
user's own OAuth token, the audit and the metrics. Its tools count as writes, the dearer kind."""

import asyncio
import json
import sys
import time
from contextlib import ExitStack, asynccontextmanager

from yarl import URL

from benchmarks.speed.client import Client
from benchmarks.speed.rig import HERE, Subject, environment, listening
from plumbing.embedded import program
from tests.support import free_port

CALLERS = 1000  # at most this many of the users call


def key(user):
    return f"the-key-of-benchmark-user-{user}"


def config(rig, *, era, form, size, tools):
    provider = URL(rig.upstream()).origin()
    auth = {"type": "oauth", "client_id": "benchmark"}
    auth |= {"authorize_url": f"{provider}/authorize", "token_url": f"{provider}/token"}
    server = {"url": rig.upstream(era, form, tools, "guarded")}
    if form == "stdio":
        server = {"command": sys.executable, "args": [str(HERE / "upstream.py")]}
        auth["env"] = "TOKEN"
    rules = [{"allow": "up__echo*", "to": "group:staff", "when": "size(args.text) < 1000"}]
    rules += [
        {"deny": [f"up__echo{n}", f"other{n}__*"], "to": [f"group:team{n}", f"guest{n}-*"]}
        for n in range(1, size // 10 if size > 10 else size)
    ]
    return {
        "servers": {"up": server | {"auth": auth, "timeout": 600}},
        "users": {f"user{n}": {"key": key(n), "groups": ["staff"]} for n in range(size)},
        "rules": rules,
        "limits": [{"rate": "100000/second", "per": "user"}],
        "caps": {"list_refresh": 3600, "streams": 10_000, "requests_per_server": 10_000},
    }


async def connect(http, url, headers):
    """Through the real OAuth flow, as an application connects its user."""
    routes, back = f"{url}/v1/connections", {"return_url": "http://127.0.0.1/done"}
    async with http.post(f"{routes}/up/link", json=back, headers=headers) as reply:
        place = (await reply.json())["url"]
    while not place.startswith(back["return_url"]):
        async with http.get(place, allow_redirects=False) as reply:
            place = reply.headers["Location"]
    flow = {"flow": URL(place).query["flow"]}
    async with http.post(f"{routes}/confirm", json=flow, headers=headers) as reply:
        reply.raise_for_status()


async def connect_all(http, url, callers):
    for start in range(0, len(callers), 10):
        await asyncio.gather(*(connect(http, url, each) for each in callers[start : start + 10]))


@asynccontextmanager
async def toolbooth(
    rig, *, era="new", form="json", size=10, tools=10, workers=1, embedded=False, again=False
):
    """`size` is how many users there are; past ten, there is a rule for every ten of them.

    With `again`, the process is started anew once the users have connected.
    """
    folder, port, store_port = rig.new_folder(), free_port(), free_port()
    settings = config(rig, era=era, form=form, size=size, tools=tools)
    with ExitStack() as stack:
        if not embedded:
            options = ["--bind", "127.0.0.1", "--port", store_port, "--appendonly", "yes"]
            store = [stack.enter_context(rig.run(program(), *options, "--save", ""))]
            settings["redis"] = f"redis://127.0.0.1:{store_port}"
            await listening(store_port)
        (folder / "toolbooth.yaml").write_text(json.dumps(settings))
        command = [environment("toolbooth"), "-P", "-m", "gateway", "serve", "--port", port]
        command += ["--data-dir", folder / "data", "--workers", workers]
        env = {"TOOLBOOTH_SECRET_KEY": "the-secret-key-of-the-benchmark"}
        url = f"http://127.0.0.1:{port}"
        callers = [{"Authorization": f"Bearer {key(n)}"} for n in range(min(size, CALLERS))]
        names = [f"up__echo{n}" for n in range(tools)]
        if again:
            with rig.run(*command, env=env, folder=folder) as process:
                await listening(port, process)
                await connect_all(rig.http, url, callers)
        launched = time.monotonic()
        process = stack.enter_context(rig.run(*command, env=env, folder=folder))
        await listening(port, process)
        if not again:
            await connect(rig.http, url, callers[0])
        first = Client(rig.http, f"{url}/mcp", "new", names, callers[:1])
        await first.call()
        started_in = time.monotonic() - launched
        if not again:
            await connect_all(rig.http, url, callers[1:])
        await (client := Client(rig.http, f"{url}/mcp", era, names, callers)).begin()

        family = process.children(recursive=True)
        if embedded:
            store = [each for each in family if each.name().endswith("-server")]
        serving = [each for each in family if "gateway.cli.workers" in each.cmdline()]
        yield Subject([process, *serving], client, started_in, store, store_port)
