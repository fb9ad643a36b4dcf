"""The `pacjax` command."""

from collections.abc import Sequence

import jax
from cyclopts import App, CycloptsError

from pacjax import __version__
from pacjax.cli._audit import audit
from pacjax.cli._bound import bound
from pacjax.cli._demo import demo
from pacjax.cli._output import BAD_INPUT, DONE, console
from pacjax.cli._tables import tables

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    app = App(
        name="pacjax",
        help="How often a neural network can be wrong, and how sure that is.",
        version=__version__,
        result_action="return_value",
        exit_on_error=False,
        print_error=False,
    )
    for command in (demo, bound, tables, audit):
        app.command(command)
    jax.config.update("jax_enable_x64", True)
    try:
        return app(arguments) or DONE
    except (CycloptsError, ValueError) as error:
        console(stderr=True).print(f"pacjax: {' '.join(str(error).split())}", soft_wrap=True)
        return BAD_INPUT
