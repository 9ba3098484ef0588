"""The work of `toolbooth run`: the gateway's half of the loop, saved runs, and the report."""

import os
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from gateway.agent.loop import Exit, Run, drive, new_run
from gateway.agent.models import ModelFailed, Reply, Usage, connect
from gateway.agent.options import Budget, Options
from gateway.cli.client import Client, Failure, segment
from gateway.cli.home import Home
from gateway.cli.output import Misuse, line, print_json, say
from plumbing.codec import Json, encode

_ENDINGS = {
    "finished": "{answer}",
    "suspended": "Once that is decided: toolbooth run --resume {run}",
    "turn_budget": "Stopped: the model used all its turns. --max-turns sets how many.",
    "call_budget": "Stopped: the model's next calls would pass --max-calls, so none was run.",
    "no_progress": "Stopped: the model keeps making the same calls, with the same results.",
}


class Saved(msgspec.Struct):
    options: Options
    toolset: str | None
    run: Run


def run_task(
    client: Client,
    home: Home,
    task: str | None,
    resume: str | None,
    toolset: str | None,
    options: Options,
    budget: Budget,
) -> None:
    if bool(task and task.strip()) == bool(resume):
        raise Misuse("Give either a task or --resume RUN.")
    folder = home.folder / "runs"
    if resume:
        saved = _load(folder, resume)
    else:
        tools = client.get("/v1/tools", format=options.provider, toolset=toolset)["tools"]
        check_choice(options, {tool.get("function", tool)["name"] for tool in tools})
        user = f"the user {client.get('/v1/me')['name']}"
        saved = Saved(options, toolset, new_run(task or "", user, tools, budget))
    state, model = saved.run, connect(saved.options)

    def take_turn(state: Run, message: Json) -> Any:
        """The key makes it safe to post a turn again, after a crash for instance."""
        headers = {"Toolbooth-Run": state.id, "Idempotency-Key": f"{state.id}:{len(state.usage)}"}
        body = {"format": saved.options.provider, "message": message, "toolset": saved.toolset}
        path = f"/v1/turns/{segment(state.suspended['id'])}" if state.suspended else "/v1/turns"
        _save(folder, saved)
        return client.request("POST", path, body, headers=headers, timeout=None)

    try:
        ending = drive(state, model, take_turn, lambda reply: _report(state, reply))
    except (Failure, ModelFailed, KeyboardInterrupt):
        if state.usage:
            _save(folder, saved)
            say(f"To go on: toolbooth run --resume {state.id}", err=True)
        raise
    if ending == "suspended":
        _save(folder, saved)
    else:
        (folder / f"{state.id}.json").unlink(missing_ok=True)
    _conclude(state, ending, client.as_json)


def check_choice(options: Options, names: set[str]) -> None:
    if options.tool_choice not in {"auto", "none", "required", *names}:
        raise Misuse(f"--tool-choice: you have no tool named {line(options.tool_choice)}.")


def _load(folder: Path, run_id: str) -> Saved:
    try:
        return msgspec.json.decode((folder / f"{segment(run_id)}.json").read_bytes(), type=Saved)
    except FileNotFoundError:
        raise Misuse(f"No run named {line(run_id)} is saved in {folder}.") from None
    except (OSError, msgspec.DecodeError) as error:
        raise Misuse(f"The saved run cannot be read: {error}") from None


def _save(folder: Path, saved: Saved) -> None:
    """Whole or not at all, and for this user's eyes alone."""
    Home(folder.parent).make()
    folder.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        draft.write(encode(saved))
    os.replace(draft.name, folder / f"{saved.run.id}.json")


def _report(state: Run, reply: Reply) -> None:
    say(f"turn {len(state.usage)}: {_tokens([reply.usage])}", err=True, dim=True)
    if reply.calls and reply.text.strip():
        say(f"  {line(reply.text)}", err=True)
    for use in reply.calls:
        written = use.arguments if isinstance(use.arguments, str) else ""
        say(f"  {line(f'{use.name} {written}')[:200]}", err=True, fg="cyan")
    if reply.cut_off:
        say("  The model was cut off by --max-tokens.", err=True, fg="yellow")


def _tokens(usage: list[Usage]) -> str:
    taken, cached = sum(u.input for u in usage), sum(u.cached for u in usage)
    return f"{taken:,} tokens in ({cached:,} cached), {sum(u.output for u in usage):,} out"


def _conclude(state: Run, ending: Exit, as_json: bool) -> None:
    answer = state.reply.text if state.reply and ending == "finished" else None
    waiting = state.suspended["waiting"] if state.suspended else []
    if as_json:
        summary = {"run": state.id, "exit": ending, "answer": answer, "calls": state.calls}
        print_json(summary | {"turns": msgspec.to_builtins(state.usage), "waiting": waiting})
    else:
        for call in waiting:
            say(f"{line(call['tool'])} waits for approval: {line(call['url'])}")
        say(_ENDINGS[ending].format(answer=answer, run=state.id))
        say(f"{state.id}: {state.calls} calls, {_tokens(state.usage)}", err=True, dim=True)
    if ending != "finished":
        raise SystemExit(1)
