"""The flags of a command that certifies. They follow from the forms that its kinds declare.

A form is a function that makes a certificate or a plan, and its signature is its command line:

- A parameter that is annotated with an `Input` is a file. The function gets what the file holds.
- `progress`, `note`, `classes`, the `columns` of groups and slices, and the `executor` of a
  `--scheduler` are supplied. `of_class` is given as the model numbers it.
- Any other parameter is a flag. The docstring's `Args` are the help.

The flags for reading those files, for a second step and for saving are added by rule. Where a
command has several forms, the files that are given choose one.
"""

import inspect
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from pacjax.certificates import Plan
from pacjax.certificates.internal import Input, Kind, kinds

SUPPLIED = ("progress", "note", "classes", "columns", "executor")

# Each flag's type and help.
Flags = dict[str, tuple[Any, str]]

_COMMON_HELP = {
    "delta": "The total probability that the certificate is wrong.",
    "budget": "How many rows you will label.",
    "two_sided": "Give a lower bound too, with half of delta for each side.",
    "seed": "Picks the rows to label. By default it is a fresh one, which is recorded.",
    "domain": "The least and the greatest value of any input.",
    "arithmetic": "What is proved: the model's own runs by default, or its real network.",
    "metric": (
        "What to bound in place of the error rate, such as precision:spam, recall:spam, f1:spam, "
        "share:spam or mean:0:10. Add a target as @0.9. Give the flag again for each further one."
    ),
    "widths": "A factor for each feature's noise, such as 0.5,2,1. Each level multiplies them all.",
    "covariance": "A table with the covariance of Gaussian noise. A level of 1 is that very noise.",
    "features": "The inputs' names and units for the report, such as 'range (ft),speed (ft/s)'.",
    "outputs": "The same for the outputs.",
    "largest_group": "A size that no group exceeds. Each row then weighs the same, not each group.",
    "of_class": "Count only inputs of this class, and bound how often it is missed.",
}
_READING: Flags = {
    "label": (str, "The column of true labels, by name or by number from 1."),
    "classes": (
        str,
        "All the classes, in the order of the model's outputs, such as cat,dog. If the labels are "
        "numbers, put each one's in front, as in 0=cat,1=dog.",
    ),
    "features": (str, "The input columns in the model's order, such as width,height."),
    "threshold": (float, "For a model with one output, the value above which it means class 1."),
    "output": (str, "For a model with several outputs, the name of the one that has the scores."),
    "transpose": (
        str,
        "The order in which to take the axes of each example in an array file. 2,0,1 turns "
        "channels-last images into channels-first ones, and 1,2,0 the other way.",
    ),
    "unlabelled": (bool, "The data has no labels, whatever its other columns look like."),
    "prediction_column": (str, "In a file of predictions, the column of the model's class."),
    "confidence_column": (
        str,
        "That of a number which is higher where it is likelier to be right.",
    ),
    "probability_columns": (
        str,
        "One for each class, such as p_cat,p_dog, or how they all begin. With two classes and a "
        "column of predictions, the probability of one will do.",
    ),
    "group": (str, "The column that says which patient, query or the like a row belongs to."),
    "slices": (str, "A column, for each of whose values the metrics are bounded on both sides."),
    "id_column": (str, "That which tells a person what input a row is about, such as a file name."),
}
_SECOND_STEP: Flags = {
    "labels": (
        Path,
        "The sheet that the first step wrote, with its labels filled in. --classes may then add "
        "any that the plan does not know of.",
    ),
    "plan": (Path, "The folder that the first step wrote, if the sheet has left it."),
}
_TARGET: Flags = {"target": (float, "Exit with status 1 unless the bound is this low.")}
_OTHER_NAMES = {"plan": ["--plan", "--screening"], "test": ["--test", "--data"]}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Form:
    """One way to call a command."""

    kind: Kind
    function: Callable[..., Any]

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def inputs(self) -> dict[str, Input]:
        """By the name of the parameter."""
        marks = ((n, getattr(p.annotation, "__metadata__", ())) for n, p in self.parameters.items())
        return {name: one for name, found in marks for one in found if isinstance(one, Input)}

    @property
    def required(self) -> list[str]:
        return [n for n in self.inputs if self.parameters[n].default is inspect.Parameter.empty]

    @property
    def defaults(self) -> dict[str, Any]:
        """Those of the options, which are its parameters that are neither files nor supplied."""
        others = (*self.inputs, *SUPPLIED)
        return {name: p.default for name, p in self.parameters.items() if name not in others}

    @property
    def plans(self) -> list[bool]:
        """For each type that it may return, whether that is a plan."""
        result = inspect.signature(self.function).return_annotation
        return [issubclass(one, Plan) for one in typing.get_args(result) or [result]]

    @property
    def reading(self) -> Flags:
        """The flags that say how its files are to be read."""
        inputs, names = self.inputs.values(), []
        said = [one for one in inputs if one.type == "predictions"]
        if any(one.type == "classifier" for one in inputs):
            names += ["label", "classes", "features", "threshold", "output", "transpose"]
            names += ["unlabelled"] * any(one.labelled is None for one in inputs)
        if said:
            names += ["classes", "prediction_column", "confidence_column", "probability_columns"]
            names += ["label"] * any(one.labelled for one in said) + ["id_column"] * any(self.plans)
        names += ["group", "slices"] * ("columns" in self.parameters)
        found = {name: _READING[name] for name in names}
        for one in [one for one in said if one.counted][1:]:
            about = (
                f"The column of the {one.role} model's class, if it is not as in the other file."
            )
            found[f"{one.role}_column"] = str, f"{about} The two files may then be the same."
        return found

    @property
    def flags(self) -> Flags:
        text = inspect.getdoc(self.function) or ""
        own = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", text, re.MULTILINE))
        found: Flags = {}
        for name, p in self.parameters.items():
            about, one = " ".join((_COMMON_HELP | own).get(name, "").split()), self.inputs.get(name)
            if p.default not in (p.empty, None, False) and "default" not in about and about:
                about += f" By default, {p.default}."
            if one is not None:
                found[name] = str if one.type == "code" else Path, about
            elif name not in SUPPLIED:
                found[name] = str if name == "of_class" else p.annotation, about
        if "executor" in self.parameters:
            found["scheduler"] = str, "The address of a Dask scheduler, whose workers then verify."
        return found | self.reading

    @property
    def placed(self) -> list[str]:
        """The files that are given by position."""
        return [name for name, p in self.parameters.items() if p.kind is p.POSITIONAL_ONLY]

    def usage(self, names: Iterable[str]) -> str:
        """Some of its parameters, as they are typed."""
        return " ".join(name.upper() if name in self.placed else flag(name) for name in names)


def forms_of(command: str) -> list[Form]:
    return [Form(kind, function) for kind in kinds(command) for function in kind.commands]


def choose(command: str, forms: Sequence[Form], given: Mapping[str, Any]) -> Form:
    """The form that has all its files and takes the most of the others. It must take every flag."""
    if not (possible := [form for form in forms if given.keys() >= {*form.required}]):
        ways = [form.usage(form.required) for form in forms]
        ways += ["--labels with the sheet that you filled in"] * any(any(f.plans) for f in forms)
        raise ValueError(f"give {', or '.join(ways)}; pacjax {command} --help says what those are")
    chosen = max(possible, key=lambda form: len(given.keys() & form.inputs))
    for name in (name for name in given if name not in chosen.flags):
        other = next(form for form in forms if name in form.flags)
        way = f"pacjax {command} {other.usage(other.required)}"
        raise ValueError(f"{other.usage([name])} is only for {way}; leave it out")
    return chosen


def parameter(name: str, form: Any, about: str, *, is_placed: bool = False) -> inspect.Parameter:
    """Its default is None or False, so that a command can tell what was given."""
    settings: dict[str, Any] = {"help": about, "negative": "", "show_default": False}
    settings["name"] = _OTHER_NAMES.get(name)
    settings["allow_leading_hyphen"] = name in ("domain", "target") or None
    annotation: Any = Annotated[form if form is bool else form | None, Parameter(**settings)]
    place = inspect.Parameter.POSITIONAL_ONLY if is_placed else inspect.Parameter.KEYWORD_ONLY
    default = False if form is bool else None
    return inspect.Parameter(name, place, default=default, annotation=annotation)


def parameters_of(forms: Sequence[Form]) -> list[inspect.Parameter]:
    """Those of all a command's forms. The first form to describe a flag gives its help."""
    flags: Flags = {}
    for form in forms:
        flags |= form.flags | {name: one for name, one in flags.items() if one[1]}
    flags |= _SECOND_STEP if (can_wait := any(any(form.plans) for form in forms)) else {}
    found = []
    for name, (form_of_it, about) in (flags | {"target": (_TARGET | flags)["target"]}).items():
        found.append(one := parameter(name, form_of_it, about, is_placed=name in forms[0].placed))
        if not can_wait and all(name in form.required for form in forms):
            found[-1] = one.replace(default=one.empty)
    return found


def with_parameters(function: Any, parameters: Sequence[inspect.Parameter]) -> Any:
    """The function, whose `*placed` and `**flags` now stand for these parameters."""
    own = inspect.signature(function).parameters.values()
    fixed = [p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    ordered = sorted([*parameters, *fixed], key=lambda p: p.kind)
    function.__signature__ = inspect.Signature(ordered)
    function.__annotations__ = {p.name: p.annotation for p in ordered}
    return function
