"""Which commands there are and what each does, found without importing any of them."""

import os
from collections.abc import Iterator

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "commands")
# A command that is not named here is shown last, under "Other commands".
_GROUPS = {
    "Set up": ["import", "check", "test-lock", "test-alerts", "install"],
    "Run jobs": ["run", "work", "exec"],
    "See what happens": ["list", "status", "history", "logs", "why", "timeline", "metrics", "serve"],
    "Step in": ["retry", "start", "pause", "resume", "stop", "unlock", "mark-done", "backfill"],
}


def modules() -> dict[str, str]:
    """Each command's module, by the command's name."""
    # A trailing underscore lets a command have the name of a Python keyword or builtin.
    names = (file[:-3] for file in os.listdir(_FOLDER) if file.endswith(".py"))
    return {name.rstrip("_").replace("_", "-"): name for name in names if not name.startswith("_")}


def groups() -> Iterator[tuple[str, list[str]]]:
    known = modules()
    others = sorted(set(known).difference(*_GROUPS.values()))
    for heading, names in {**_GROUPS, "Other commands": others}.items():
        if present := [name for name in names if name in known]:
            yield heading, present


def summary(name: str) -> str:
    """The first paragraph of the command's docstring."""
    import ast

    with open(os.path.join(_FOLDER, f"{modules()[name]}.py"), "rb") as file:
        statements = ast.parse(file.read()).body
    functions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    docstring = ast.get_docstring(functions["command"]) if "command" in functions else None
    return " ".join((docstring or "").partition("\n\n")[0].split())
