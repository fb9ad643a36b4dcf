"""Write the record of the public interface, and the lists in the API page, from the package."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_origin

from cyclopts import App

import pacjax
from pacjax._commands import modules_by_command
from pacjax.cli import _app

ROOT = Path(__file__).resolve().parent.parent
RECORD, PAGE = ROOT / "tests" / "data" / "interface.txt", ROOT / "docs" / "api.md"
MARK = "<!-- scripts/interface.py writes the rest. -->\n"
# Their methods, and the fields of a Graph, serve only pacjax and JAX.
OPAQUE = (pacjax.verify.Graph, pacjax.verify.Interval)
PROTOCOL = ("tree_flatten", "tree_unflatten")


def modules() -> list[Any]:
    members = (getattr(pacjax, name) for name in sorted([*pacjax.__all__, "io"]))
    return [pacjax, *filter(inspect.ismodule, members)]


def _default(value: Any) -> str:
    if value is None or type(value) in (bool, int, float, str) or value == ():
        return repr(value)
    return "..."


def signature(function: Any) -> str:
    """Without annotations, whose spelling depends on the versions of Python and JAX."""
    parts = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        if p.name != "self":
            parts.append(stars + p.name + (p.default is not p.empty) * f"={_default(p.default)}")
    return f"({', '.join(parts)})"


def fields(kind: type) -> list[str]:
    is_record = dataclasses.is_dataclass(kind) and kind not in OPAQUE
    names = (
        [f.name for f in dataclasses.fields(kind)] if is_record else getattr(kind, "_fields", ())
    )
    return [name for name in names if not name.startswith("_")]


def entries(module: Any) -> Iterator[tuple[str, Any]]:
    """Each public name with its arguments, and then for a class each of its members."""
    for name in module.__all__:
        value = getattr(module, name)
        if get_origin(value):
            yield name, value
            continue
        if not inspect.isclass(value):
            if not inspect.ismodule(value):
                yield name + (signature(value) if callable(value) else ""), value
            continue
        yield name, value
        ours = [] if value in OPAQUE else [c for c in value.__mro__ if "pacjax" in c.__module__]
        for key in dict.fromkeys(key for c in ours for key in vars(c)):
            if not key.startswith("_") and key not in (*fields(value), *PROTOCOL):
                arguments = signature(bound) if callable(bound := getattr(value, key)) else ""
                yield f"{name}.{key}{arguments}", bound


def commands(app: App, name: str) -> Iterator[str]:
    if app.default_command is not None:
        arguments = app.assemble_argument_collection(parse_docstring=False)
        yield " ".join([name, *(n for a in arguments if not a.children for n in a.parameter.name)])
    for key in sorted(key for key in app if not key.startswith("-")):
        yield from commands(app[key], f"{name} {key}")


def record() -> str:
    lines = []
    for module in modules():
        for text, value in entries(module):
            named = fields(value) if inspect.isclass(value) else []
            lines.append(f"{module.__name__}.{text}" + bool(named) * f": {' '.join(named)}")
    for name in sorted(modules_by_command()):
        lines += commands(_app.app([name])[name], f"pacjax {name}")
    return "\n".join(lines) + "\n"


def summary(value: Any) -> str:
    return (inspect.getdoc(value) or "").partition("\n")[0]


def own_members(module: Any, name: str) -> list[tuple[str, Any]]:
    """A class's methods and properties, without those that a public base class lists."""
    bases = [c for c in getattr(module, name).__mro__[1:] if c.__name__ in public_names()]
    inherited = {key for base in bases for key in vars(base)}
    members = [(text, value) for text, value in entries(module) if text.startswith(f"{name}.")]
    return [(text, value) for text, value in members if re.split(r"[(.]", text)[1] not in inherited]


def public_names() -> set[str]:
    return {name for module in modules() for name in module.__all__}


def section(module: Any, names: list[str]) -> list[str]:
    """A line for each function, and each class with something to call. Other types are named."""
    texts = {text.partition("(")[0]: text for text, _ in entries(module)}
    functions, classes, types = [], [], []
    for name in names:
        value = getattr(module, name)
        if get_origin(value):
            types.append(name)
        elif not inspect.isclass(value):
            about = "The version, as a string." if isinstance(value, str) else summary(value)
            functions.append(f"- `{texts[name]}`: {about}")
        elif (members := own_members(module, name)) or issubclass(value, Exception):
            classes.append(f"- `{name}`: {summary(value)}")
            classes += [f"  - `{text}`: {summary(member)}" for text, member in members]
        else:
            types.append(name)
    lines = ["", f"## `{module.__name__}`", "", summary(module), "", *functions, *classes]
    if types:
        lines += ["", f"Other types: {', '.join(f'`{name}`' for name in types)}."]
    return lines


def page() -> str:
    lines: list[str] = []
    homes: dict[int, Any] = {}
    for module in modules():
        values = {name: getattr(module, name) for name in module.__all__}
        names = [
            name
            for name, value in values.items()
            if not inspect.ismodule(value) and homes.setdefault(id(value), module) is module
        ]
        if names:
            lines += section(module, names)
    opening = PAGE.read_text("utf-8").partition(MARK)[0]
    return opening + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    RECORD.write_text(record(), "utf-8")
    PAGE.write_text(page(), "utf-8")
