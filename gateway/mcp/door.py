"""MCP over Streamable HTTP, at /mcp and /mcp/TOOLSET, for clients of both eras.

Each request runs in a task of its own, because it can outlive its HTTP exchange: an old-era
client does not cancel by hanging up, and a new-era one comes back with answers.
"""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from credentials.caller import Caller
from credentials.identities import NotAllowed
from gateway.calls import refusals
from gateway.calls.call import refusal_result
from gateway.core import Gateway
from gateway.mcp import envelope, forms
from gateway.mcp.incoming import PARKED, Incoming
from gateway.mcp.methods import CALLS, Methods
from gateway.mcp.questions import Questions
from gateway.mcp.reply import Id, Reply
from gateway.mcp.sessions import Session, Sessions
from gateway.mcp.streams import Streams
from gateway.web import ApiError, authenticate, challenge, json_reply
from plumbing.codec import BadJson, Json, decode
from plumbing.store import StoreDown
from policies.terms import Refused
from servers.exchange import RpcError
from servers.revisions import MODERN

log = logging.getLogger(__name__)
_MODERN_STATUS = {-32020: 400, -32021: 400, -32022: 400, -32601: 404}


class _NoSession(Exception):
    pass


class Door:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: dict[Incoming, asyncio.Task[Any]] = {}
        self._sessions = Sessions(gateway)
        self._streams = Streams(gateway, self._sessions)
        self._questions = Questions(gateway, self._running)
        self._methods = Methods(gateway, self._sessions, self._streams)
        gateway.bus.subscribe("cancel", self._cancel)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, message = Request(scope, receive), None
        reply: Reply | Response
        try:
            caller = await authenticate(request, cached=request.method == "POST")
            toolset = self._toolset(scope["path"])
            if request.method == "POST":
                message = self._decoded(await request.body())
                reply = await self._post(request, caller, toolset, message)
            else:
                reply = await self._get_or_delete(request, caller, toolset)
        except RpcError as error:
            reply = _rejection(envelope.id_of(message), error, 400)
        except _NoSession:
            ended = RpcError(-32600, "This session has ended. Send initialize to start another.")
            reply = _rejection(envelope.id_of(message), ended, 404)
        except StoreDown:
            message = message or self._decoded_if_possible(await request.body())
            reply = _store_away(message)
        await reply(scope, receive, send)

    async def drain(self) -> None:
        """Wait for the calls whose clients have hung up, but not for those parked."""
        if busy := [task for each, task in self._running.items() if each.outlet is not PARKED]:
            await asyncio.wait(busy)

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _toolset(self, path: str) -> str | None:
        name = path.removeprefix("/mcp").strip("/")
        if name and name not in self._gateway.config.toolsets:
            raise ApiError(404, "unknown_toolset", f"There is no toolset named {name[:100]!r}.")
        return name or None

    def _decoded(self, body: bytes) -> Any:
        try:
            return decode(body, max_depth=self._gateway.config.caps.json_depth)
        except BadJson as error:
            raise RpcError(-32700, f"The body cannot be read: {error}.") from None

    def _decoded_if_possible(self, body: bytes) -> Any:
        try:
            return self._decoded(body)
        except RpcError:
            return None

    async def _post(
        self, request: Request, caller: Caller, toolset: str | None, body: Any
    ) -> Reply | Response:
        headers, is_batch = request.scope["folded_headers"], isinstance(body, list)
        messages: list[Json] = body if is_batch and body else [body]
        for message in messages:
            envelope.check_shape(message)
        if any(m.get("method") not in CALLS or "requestState" in m["params"] for m in messages):
            caller = await authenticate(request)  # only a call's path rechecks a cached caller
        requests = list(filter(envelope.is_request, messages))
        reply = Reply(headers.get("accept", ""), len(requests) if is_batch else 0)

        session, level = None, None
        if envelope.is_modern(messages[0], headers) and not is_batch:
            if not requests:
                return Response(status_code=202)
            revision, (capabilities, level) = MODERN, envelope.modern_client(body, headers)
        else:
            session = await self._session(caller, headers, body, reply)
            revision = session.revision if session else envelope.old_revision(headers) or MODERN
            # A question travels on the stream, so without one it cannot be asked.
            capabilities = session.capabilities if session and reply.streams else {}
            level = session.log_level if session else "info"
            if is_batch:
                self._check_batch(revision, messages)
            for message in messages:
                await self._take_note(caller, session, message)

        for message in requests:
            incoming = Incoming(
                request, caller, toolset, revision, session, message["id"], message["method"],
                message["params"], reply, capabilities, level, self._questions.ask,
            )  # fmt: skip
            task = self._start(incoming, self._answer(incoming))
            if incoming.is_modern:
                reply.on_hangup = task.cancel
        return reply if requests else Response(status_code=202)

    async def _session(
        self, caller: Caller, headers: dict[str, str], body: Any, reply: Reply | None = None
    ) -> Session | None:
        """An old-era client that names no session is served without one."""
        if reply and isinstance(body, dict) and body.get("method") == "initialize":
            begun = await self._sessions.begin(caller.id, *envelope.greeting(body["params"]))
            reply.headers.append((b"mcp-session-id", begun.id.encode()))
            return begun
        if "mcp-session-id" not in headers:
            return None
        if session := await self._sessions.get(caller.id, headers["mcp-session-id"]):
            return session
        raise _NoSession

    def _check_batch(self, revision: str, messages: list[Json]) -> None:
        most = self._gateway.config.caps.calls_per_turn
        if revision != forms.BATCHING:
            raise RpcError(-32600, f"Only revision {forms.BATCHING} has batches.")
        if len(messages) > most or any(each.get("method") == "initialize" for each in messages):
            raise RpcError(-32600, f"A batch holds at most {most} messages, and no initialize.")

    async def _take_note(self, caller: Caller, session: Session | None, message: Json) -> None:
        if "method" not in message:
            await self._questions.answer(caller.id, message)
        elif message["method"] == "notifications/cancelled" and session:
            which = {"session": session.id, "id": message["params"].get("requestId")}
            if not self._cancel(which):
                await self._gateway.bus.publish("cancel", which)

    def _cancel(self, which: Json | None) -> bool:
        named = [
            task
            for each, task in self._running.items()
            if each.session and {"session": each.session.id, "id": each.id} == which
        ]
        for task in named:
            task.cancel()
        return bool(named)

    async def _get_or_delete(
        self, request: Request, caller: Caller, toolset: str | None
    ) -> Reply | Response:
        headers = request.scope["folded_headers"]
        usable = request.method in ("GET", "DELETE") and envelope.old_revision(headers)
        session = await self._session(caller, headers, None) if usable else None
        if session is None:
            return Response(status_code=405, headers={"Allow": "POST"})
        if request.method == "DELETE":
            await self._sessions.end(session.user, session.id)
            return Response(status_code=204)
        reply = Reply("text/event-stream")
        incoming = Incoming(
            request, caller, toolset, session.revision, session, None, "GET",
            {}, reply, session.capabilities, None, self._questions.ask,
        )  # fmt: skip

        async def follow() -> tuple[None, int]:
            await self._streams.follow(incoming, session, reply.open)
            return None, 200

        reply.on_hangup = self._start(incoming, follow()).cancel
        return reply

    def _start(
        self, incoming: Incoming, work: Coroutine[Any, Any, tuple[Json | None, int]]
    ) -> asyncio.Task[Any]:
        task = self._running[incoming] = asyncio.create_task(work)
        task.add_done_callback(partial(self._finish, incoming))
        return task

    async def _answer(self, incoming: Incoming) -> tuple[Json | None, int]:
        if incoming.is_modern and incoming.params.get("requestState") is not None:
            return await self._questions.resume(incoming)
        known = self._methods.modern if incoming.is_modern else self._methods.old
        if (method := known.get(incoming.method)) is None:
            raise RpcError(-32601, f"Method not found: {incoming.method[:100]}")
        result = await method(incoming)
        return {"result": forms.result_for(incoming.revision, incoming.method, result)}, 200

    def _finish(self, incoming: Incoming, task: asyncio.Task[Any]) -> None:
        del self._running[incoming]
        outlet = incoming.outlet
        try:
            outlet.end(incoming.id, *task.result())
        except asyncio.CancelledError:
            outlet.end(incoming.id, None)
        except Exception as error:
            if isinstance(error, NotAllowed) and isinstance(outlet, Reply):
                outlet.headers.append((b"www-authenticate", challenge(incoming.request).encode()))
            outlet.end(incoming.id, *_failure(incoming.revision, incoming.method, error))


def _failure(revision: str, method: str, error: BaseException) -> tuple[Json, int]:
    status = 200
    if isinstance(error, StoreDown):
        error, status = refusals.store_away(), 503
    if isinstance(error, Refused):
        if method == "tools/call":
            return {"result": forms.result_for(revision, method, refusal_result(error))}, 200
        status = 429 if method == "GET" and status == 200 else status
        error = forms.refusal_error(revision, method, error, None)
    elif isinstance(error, NotAllowed):
        status, error = error.status, RpcError(-32600, error.message)
    elif not isinstance(error, RpcError):
        log.error("%r failed inside the gateway", method[:100], exc_info=error)
        error = RpcError(-32603, "The gateway failed. Try once more, then tell the user.")
    elif revision == MODERN:
        status = _MODERN_STATUS.get(error.code, 200)
    return {"error": error.as_json()}, status


def _store_away(message: Any) -> Response:
    """Even before we know who asks, a model should read why its call did not go."""
    method = message.get("method") if isinstance(message, dict) else None
    answer, status = _failure(MODERN, str(method), StoreDown())
    return json_reply({"jsonrpc": "2.0", "id": envelope.id_of(message), **answer}, status)


def _rejection(id: Id, error: RpcError, status: int) -> Response:
    return json_reply({"jsonrpc": "2.0", "id": id, "error": error.as_json()}, status)
