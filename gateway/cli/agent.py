"""`toolbooth run` and `toolbooth eval`. Their work is imported late, so that help is quick."""

import functools
from typing import Any

import click

from gateway.agent.options import Budget, Options
from gateway.cli.client import Client, Command, Failure, client_options, with_caller
from gateway.cli.home import FILE, FOLDER, Home
from gateway.cli.output import Misuse


def _with_model(command: Command) -> Command:
    """Add the options of the model and the loop, and pass them on as `options` and `budget`."""
    count, usual = click.IntRange(min=1), Budget()
    option = functools.partial(click.option, show_default=True)

    @option("--model", envvar="TOOLBOOTH_MODEL", help="The model's name at its API.")
    @option(
        "--provider",
        type=click.Choice(["anthropic", "openai"]),
        envvar="TOOLBOOTH_PROVIDER",
        help="Whose API to speak. Default: anthropic for claude-*, else openai.",
    )
    @option("--base-url", help="Any server that speaks that API.")
    @option("--toolset", help="Offer only this toolset's tools.")
    @option("--tool-choice", default="auto", help="auto, none, required, or a tool's name.")
    @option("--no-parallel", is_flag=True, help="Ask for one call at a time.")
    @option("--max-turns", type=count, default=usual.turns, help="Requests to the model.")
    @option("--max-calls", type=count, default=usual.calls, help="Tool calls.")
    @option(
        "--max-tokens", type=count, default=Options.max_tokens, help="Output tokens in one turn."
    )
    @option("--max-history", type=count, default=usual.history_chars, help="In characters.")
    @functools.wraps(command)
    def gathered(*first: Any, **given: Any) -> Any:
        from gateway.agent.history import BrokenPairs
        from gateway.agent.models import ModelFailed

        model = given.pop("model") or ""
        options = Options(
            given.pop("provider") or ("anthropic" if model.startswith("claude") else "openai"),
            model,
            given.pop("base_url"),
            given.pop("max_tokens"),
            given.pop("tool_choice"),
            not given.pop("no_parallel"),
        )
        budget = Budget(given.pop("max_turns"), given.pop("max_calls"), given.pop("max_history"))
        if not model and not given.get("resume"):
            raise Misuse("Name a model with --model, or set TOOLBOOTH_MODEL.")
        try:
            return command(*first, options=options, budget=budget, **given)
        except (ModelFailed, BrokenPairs) as error:
            raise Failure(str(error), code="model_failed") from None

    return gathered


@click.command()
@click.argument("task", required=False)
@click.option("--resume", metavar="RUN", help="Go on with a saved run, with its own options.")
@with_caller
@_with_model
def run(client: Client, **given: Any) -> None:
    """Let a model do TASK with your tools, within a budget."""
    from gateway.cli.running import run_task

    run_task(client, Home(click.get_current_context().params["data_dir"]), **given)


@click.command("eval")
@click.argument("cases", type=FILE)
@click.option("--threshold", type=click.FloatRange(0, 1), help="The share that must pass.")
@click.option(
    "--transcripts",
    type=FOLDER,
    metavar="DIR",
    help="Where to keep them. Default: a new folder in the data folder.",
)
@client_options
@_with_model
def evaluate(**given: Any) -> None:
    """Grade a model on the tasks in CASES. Results come from the file, so no tool is run."""
    from gateway.cli.grading import grade_cases

    grade_cases(**given)
