"""The table of commands. Listing them imports none, and so does not wait for JAX."""

import pkgutil
from collections.abc import Sequence

from cyclopts import App, Group

from pacjax._version import __version__

# Each command is the object of its own name in the module of that name.
QUESTIONS = {
    "How often is my model wrong?": {
        "certify": "Bound its error rate, from an ONNX file or from its predictions.",
        "stratify": "Do so with fewer labels, by spending them where it is unsure.",
        "compare": "Bound how much worse a new model is than an old one.",
    },
    "Can it break a property, and how likely is that?": {
        "verify": "Prove a VNN-LIB property, or find an input that breaks it.",
        "quantify": "Bound the probability that it is broken.",
    },
    "How much noise or compression can it bear?": {
        "noise": "Find the most noise and fewest bits at which decisions rarely change.",
        "tolerance": "Find the noise at which each input fails once in a billion.",
    },
    "Can I trust this certificate, or this bound?": {
        "check": "Verify a saved certificate again, and recompute its bound.",
        "audit": "Compute exactly how often each bound is below the true risk.",
        "tables": "Print Walker and Lomuscio's tables beside what their formulas give.",
    },
    "What will a test need, or show?": {
        "plan": "Work out the labels or the mass that a target needs.",
        "bound": "Evaluate one bound from numbers.",
        "sweep": "Evaluate a bound, a plan or your own JAX function over a grid.",
    },
    "Where do I start?": {
        "demo": "Train a network on real data, and certify it with fewer labels.",
    },
}


def app(words: Sequence[str] = ()) -> App:
    """The command that these words name, with its own help; or else the list of all."""
    chosen = next((word for word in words if not word.startswith("-")), None)
    known = any(chosen in commands for commands in QUESTIONS.values())
    made = App(
        name="pacjax",
        help="How often a neural network can be wrong, and how sure that is.",
        # Loading the Markdown renderer would take as long as all the rest of the list.
        help_format="markdown" if known else "plaintext",
        version=__version__,
        result_action="return_value",
        exit_on_error=False,
        print_error=False,
    )
    if known:
        made.command(pkgutil.resolve_name(f"pacjax.cli._{chosen}:{chosen}"))
        return made
    for order, (question, commands) in enumerate(QUESTIONS.items()):
        group = Group(question, sort_key=order)
        for place, (name, summary) in enumerate(commands.items()):
            made.command(App(name=name, help=summary, group=group, sort_key=place))
    made["--help"].group = made["--version"].group = Group("Options", sort_key=len(QUESTIONS))
    return made
