"""What every command shares: results on standard output, and progress on standard error."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from pacjax._escaping import printable
from pacjax._outputs import require_free
from pacjax._progress import Progress as Report
from pacjax.io.internal import (
    RECORD,
    REPORT,
    check_cover,
    disclosure,
    replaceable,
    write_certificate,
)

Flag = Annotated[bool, Parameter(negative="")]
Json = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON object and nothing else.")
]


DONE, MISSED, BAD_INPUT = 0, 1, 2


def check_target(target: float | None, most: float = 1, *, least: float = 0) -> None:
    if target is not None and not least <= target <= most:
        raise ValueError(
            f"--target must be at least {least:g} and at most {most:g}, but it is {target}"
        )


def status(risk_upper: float, target: float | None) -> int:
    if target is None or risk_upper <= target:
        return DONE
    console(stderr=True).print(f"The target of {target:.15g} was missed.")
    return MISSED


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def console(*, stderr: bool = False) -> Console:
    """Text stays text: brackets in it are not markup, and an escape code is only shown."""
    return _Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(title)
    console().print(table)


@contextmanager
def progress_bars() -> Iterator[Report]:
    """One bar for each stage that is reported."""
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console(stderr=True), redirect_stdout=False) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            elif done == 0:
                bars.reset(tasks[stage])
            bars.update(tasks[stage], completed=done if total else 1, total=total or 1)

        yield report


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console(stderr=True).print(f"Note: {note}", soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        console(stderr=True).print(f"Warning: {warning}", soft_wrap=True)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Saving:
    """Where a certificate goes, and what goes with it.

    Args:
        out: A new folder for the certificate and its report, or for a first step's plan.
        overwrite: Replace a certificate that is already in that folder. A plan is never replaced.
        title: The report's heading.
        author: Who made it, for the report.
        bundle: Put the model and the columns that were used into the folder, so that a check needs
            nothing else. Whoever gets the folder can then read all the weights and every row.
        whole_files: With --bundle, copy the data files as they are, with all their other columns,
            sheets and notes.
    """

    out: Path | None = None
    overwrite: Flag = False
    title: str | None = None
    author: str | None = None
    bundle: Flag = False
    whole_files: Flag = False

    def flags(self) -> list[str]:
        """Those that were given about the folder's contents, as they would be typed."""
        values = {name: vars(self)[name] for name in ("title", "author", "bundle", "whole_files")}
        return [
            f"--{name.replace('_', '-')}" + f"={value}" * (value is not True)
            for name, value in values.items()
            if value not in (None, False)
        ]

    def check(self) -> None:
        """Refuse what could not be saved, before the work is done."""
        check_cover(title=self.title, author=self.author)
        if self.out is None and (flags := self.flags()):
            raise ValueError(f"{flags[0].partition('=')[0]} needs --out, the folder to save to")
        if self.whole_files and not self.bundle:
            raise ValueError("--whole-files needs --bundle")
        if self.out is not None:
            if not self.overwrite and (self.out / RECORD).exists():
                raise ValueError(
                    f"{self.out} already holds a certificate; choose a new folder, or give "
                    "--overwrite"
                )
            require_free(self.out, replaceable(self.out) if self.overwrite else ())

    def save(
        self, c: Any, *, target: float | None, points: Any = None, objects: Any = None
    ) -> None:
        message = "To save this certificate, with its report, give --out."
        if self.out is not None:
            bundle, cover = objects or self.bundle, {"title": self.title, "author": self.author}
            saved = write_certificate(
                c,
                self.out,
                points,
                self.overwrite,
                bundle,
                self.whole_files,
                target=target,
                **cover,
            )
            message = f"Saved. The report is {self.out / REPORT}"
            message += f"\n{disclosure(saved)}" if bundle else ""
        console(stderr=True).print(message, soft_wrap=True)
