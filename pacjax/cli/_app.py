"""The command line's parser. Listing the commands imports none, and so does not wait for JAX."""

import pkgutil
from collections.abc import Sequence
from importlib.util import find_spec

from cyclopts import App, Group

from pacjax._commands import QUESTIONS, modules_by_command
from pacjax._version import __version__


def app(words: Sequence[str] = ()) -> App:
    """The command that these words name, with its own help; or else the list of all."""
    chosen = next((word for word in words if not word.startswith("-")), None)
    known = chosen in modules_by_command()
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
    if known and find_spec(f"pacjax.cli._{chosen}"):
        made.command(pkgutil.resolve_name(f"pacjax.cli._{chosen}:{chosen}"))
        return made
    if known:
        made.command(pkgutil.resolve_name("pacjax.cli._certifying:command")(chosen))
        return made
    for order, (question, commands) in enumerate(QUESTIONS.items()):
        group = Group(question, sort_key=order)
        for place, (name, (summary, *_)) in enumerate(commands.items()):
            made.command(App(name=name, help=summary, group=group, sort_key=place))
    made["--help"].group = made["--version"].group = Group("Options", sort_key=len(QUESTIONS))
    return made
