"""`pacjax tables`: the paper's three tables, as printed and as its formulas give them."""

import numpy as np

from pacjax import published
from pacjax.cli._output import DONE, Json, console, print_json, print_table

_DECREASES = (0.1, 0.2, 0.3, 0.5, 0.75)
_SETTING = {"empirical_risk": 0.05, "n": 100, "delta": 0.05}
# Transcribed from the paper, which prints the same column in Tables 1 and 2.
_PRINTED_MASSES = (0.045, 0.0823, 0.1244, 0.2127, 0.3423)
_PRINTED_INCREASES = (0.23, 0.56, 1.04, 43.0, 150.0)


def _table(title: str, printed: tuple[float, ...], recomputed: object, last_digit: float) -> dict:
    rows = [
        {"decrease": d, "printed": old, "recomputed": new, "agrees": abs(new - old) < last_digit}
        for d, old, new in zip(_DECREASES, printed, np.asarray(recomputed).tolist(), strict=True)
    ]
    return {"title": title, "rows": rows}


def tables(*, as_json: Json = False) -> int:
    """To study the paper: print Walker and Lomuscio's tables beside what their formulas give.

    Example: `pacjax tables`
    """
    found = {
        "table_1": _table(
            "Table 1: the mass at which Theorem 3 lowers delta by this much",
            _PRINTED_MASSES,
            published.mass_for_confidence(_DECREASES, **_SETTING),
            last_digit=1e-4,
        ),
        "table_2": _table(
            "Table 2: the mass at which bound (1) lowers Hoeffding's gap by this much",
            _PRINTED_MASSES,
            published.mass_for_gap(_DECREASES, **_SETTING),
            last_digit=1e-4,
        ),
        "table_3": _table(
            "Table 3: the growth in the sample that lowers Hoeffding's gap by this much",
            _PRINTED_INCREASES,
            published.sample_increase(_DECREASES),
            last_digit=1e-2,
        ),
    }
    if as_json:
        print_json({**_SETTING, **found})
        return DONE
    masses = "{decrease:.0%}", "{printed:g}", "{recomputed:.5f}"
    increases = "{decrease:.0%}", "{printed:.0%}", "{recomputed:.1%}"
    for table, cells in zip(found.values(), (masses, masses, increases), strict=True):
        rows = (
            [*(cell.format(**row) for cell in cells), "" if row["agrees"] else "differs"]
            for row in table["rows"]
        )
        print_table(table["title"], ("decrease", "printed", "recomputed", ""), rows)
    console().print(
        "Tables 1 and 2 take n = 100 and an empirical risk and delta of 0.05. The formulas behind "
        "them are not guarantees: see `pacjax audit`."
    )
    return DONE
