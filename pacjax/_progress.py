"""How long-running functions tell their caller how far they are."""

from collections.abc import Callable

# Called with the name of a stage, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
