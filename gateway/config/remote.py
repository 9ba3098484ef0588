"""`npx mcp-remote URL` is how some clients reach a remote server. We reach it directly."""

import re
from typing import Any

from plumbing.codec import Json

_WRAPPER = re.compile(r"(.*[/\\])?mcp-remote(@[^/]*)?")
_HARMLESS = ("--allow-http", "--debug", "--silent")


def unwrap(entry: Json) -> list[str]:
    """Turn a wrapper's entry into a plain URL, in place. Gives the options that were left out."""
    args, env = entry.get("args", []), entry.get("env", {})
    if [type(args), type(env), type(entry.get("headers", {}))] != [list, dict, dict]:
        return []
    words = [str(word) for word in [entry.get("command"), *args]]
    start = next((i for i, word in enumerate(words) if _WRAPPER.fullmatch(word)), len(words))
    words = [_filled(word, env) for word in words[start + 1 :]]
    url = next((word for word in words if word.startswith(("http://", "https://", "${"))), None)
    if url is None:
        return []
    for key in ("command", "args", "env", "cwd"):
        entry.pop(key, None)
    entry["url"] = url
    skipped = []
    for option, value in zip(words, [*words[1:], ""], strict=True):
        if option == "--header":
            name, _, text = value.partition(":")
            entry.setdefault("headers", {})[name.strip()] = text.strip()
        elif option == "--transport":
            entry.update({"transport": "sse"} if value == "sse-only" else {})
        elif option == "--ignore-tool":
            entry.setdefault("tools", {})[value] = {"hidden": True}
        elif option.startswith("--") and option not in _HARMLESS:
            skipped.append(option.partition("=")[0])
    if "headers" not in entry:
        entry["auth"] = "oauth"  # signing in is what the wrapper is for
    return skipped


def _filled(word: str, env: dict[str, Any]) -> str:
    """The wrapper expands ${NAME} from the entry's own `env`."""
    return re.sub(r"\$\{(\w+)\}", lambda match: str(env.get(match[1], match[0])), word)
