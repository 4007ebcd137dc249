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
    """Returns the name of each command's module, by the command's name."""
    found = {}
    for file in os.listdir(_FOLDER):
        if file.endswith(".py") and not file.startswith("_"):
            module = file.removesuffix(".py")
            # A trailing underscore lets a command have the name of a Python keyword or builtin.
            found[module.rstrip("_").replace("_", "-")] = module
    return found


def groups() -> Iterator[tuple[str, list[str]]]:
    """Yields each heading of the help, with its commands."""
    known = modules()
    grouped = {name for names in _GROUPS.values() for name in names}
    headings = _GROUPS | {"Other commands": sorted(known.keys() - grouped)}
    for heading, names in headings.items():
        if present := [name for name in names if name in known]:
            yield heading, present


def summary(name: str) -> str:
    """Returns the first paragraph of the command's docstring, as one line."""
    first_paragraph, _, _ = _docstring(name).partition("\n\n")
    return " ".join(first_paragraph.split())


def _docstring(name: str) -> str:
    import ast

    with open(os.path.join(_FOLDER, f"{modules()[name]}.py"), "rb") as file:
        module = ast.parse(file.read())
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "command":
            return ast.get_docstring(statement) or ""
    return ""
