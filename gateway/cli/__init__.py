"""The `toolbooth` command. A subcommand is imported only when it runs, so help comes at once."""

import gc
from importlib import import_module

import click
from click.shell_completion import CompletionItem

# Imports and calls leave no cycles. At Python's own pace, looking for them is a seventh of the CPU.
gc.set_threshold(50_000, 10, 10)

# Each command's place under gateway.cli, and its line in the help.
SECTIONS = {
    "Run a gateway": {
        "demo": ("local:demo", "See a whole gateway at work, with nothing to configure."),
        "init": ("local:init", "Write a toolbooth.yaml, from a client's file if you have one."),
        "check": ("local:check", "Validate a config, reach its servers and lint their tools."),
        "serve": ("local:serve", "Run the gateway."),
        "stdio": ("local:stdio", "Serve on stdin and stdout, for clients that launch commands."),
    },
    "Use it": {
        "tools": ("user:tools", "List or search the tools that you may use."),
        "call": ("user:call", "Call a tool."),
        "connect": ("user:connect", "Connect your account at a server, or list your connections."),
        "disconnect": ("user:disconnect", "End your connection to a server."),
        "open": ("user:open_console", "Open the console in your browser, signed in."),
        "run": ("agent:run", "Have a model do a task with your tools."),
        "eval": ("agent:evaluate", "Grade a model's use of tools on a file of cases."),
    },
    "Govern it": {
        "servers": ("servers:command", "List, add and remove servers."),
        "users": ("users:command", "List, add, disable and remove users."),
        "keys": ("keys:command", "Make and revoke API keys."),
        "approvals": ("approvals:command", "Decide the calls that wait for a person."),
        "policy": ("policy:command", "Explain, test, suggest and replay rules."),
        "audit": ("audit:command", "Search, follow and export the record of calls."),
        "vault": ("vault:command", "Look after the stored credentials."),
    },
    "Set up your shell and editor": {
        "completion": ("completion:command", "Print the completion script for bash, zsh or fish."),
        "schema": ("local:schema", "Print the JSON Schema of the config file."),
    },
}
COMMANDS = {name: row for section in SECTIONS.values() for name, row in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            from difflib import get_close_matches

            hints = [f" Did you mean {near}?" for near in get_close_matches(cmd_name, COMMANDS, 1)]
            ctx.fail(f"No such command {cmd_name!r}.{''.join(hints)}")
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), name)
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except OSError as error:  # a folder that is shut or gone, a full disk
            if isinstance(error, BrokenPipeError) or not error.strerror:
                raise
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror}") from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), row[1]) for name, row in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toolbooth", message="toolbooth %(version)s")
def main() -> None:
    """An MCP gateway: many servers, one guarded surface, each call made as the user who asked."""
