"""Whether rows that share an id are one input over again, and so not independent draws.

Identical rows are normal in a sample, and so are columns such as `store_id` that only group its
rows. What tells them from a repeated id is the heading, and how the values fall.
"""

import re

import numpy as np

OWNER = r"row|record|sample|case|patient|subject|participant|person|user|customer|client|serial"
ROW_ID = rf"({OWNER}) ?(id|idx|index|no|nr|num|number)|id|idx|uu?id|row|serial"
BOOKKEEPING = r"(cv |k ?)?fold|split|(sub)?set|batch|sample weights?|(note|comment|remark)s?"
_INPUT = r"image|img|audio|video|doc|document|question|example"
FILE = rf"(({_INPUT}) ?)?(file ?)?(name|path|url|file|image|img)s?"
_OF_ONE_INPUT = rf"{ROW_ID}|({_INPUT}) ?(id|idx|no)"
_MOSTLY_OF_ONE_INPUT = rf"(.* )?(id|uu?id)|(?!name$)({FILE})|{OWNER}"
_INDEX = r"|index|level 0|unnamed 0"


def words_of(name: str) -> str:
    """Small letters, with a space between words and around numbers: trueLabel2 is true label 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def association(groups: np.ndarray, outcomes: np.ndarray) -> float:
    """Goodman and Kruskal's tau: 1 if a row's group settles its outcome, and 0 if it says nothing.

    Both are whole numbers from 0. A row is compared only with the others in its group, so that
    small groups do not settle it by chance. What rests on too few rows to tell is 0.
    """
    sizes, totals = np.bincount(groups), np.bincount(outcomes)
    pairs, counts = np.unique(groups.astype(np.int64) * len(totals) + outcomes, return_counts=True)
    n, paired = len(groups), sizes[sizes > 1].sum()
    if not paired or totals.max() == n:
        return 0.0
    alike = (
        counts * (counts - 1.0) / np.maximum(sizes[pairs // len(totals)] - 1, 1)
    ).sum() / paired
    by_chance = (totals * (totals - 1.0)).sum() / (n * (n - 1.0))
    tau = (alike - by_chance) / (1 - by_chance)
    return float(tau) if tau * paired > 20 else 0.0


def _are_too_regular(sizes: np.ndarray) -> bool:
    """Whether many values stand exactly k times each, as when a log has each row once a filter.

    In independent draws each value's count is about Poisson. The numbers m(k) of values that stand
    k times then have (k + 1) m(k + 1) m(k - 1) >= k m(k)² on average, whatever the values' law.
    """
    m = np.bincount(np.minimum(sizes, 34), minlength=35)
    k = 2 + m[2:33].argmax()
    return bool(m[k] >= 20 and k * m[k] ** 2 > 4 * (k + 1) * (m[k + 1] + 5) * (m[k - 1] + 5))


def repeated_id(heading: str, ids: np.ndarray, outcomes: np.ndarray) -> tuple[int, int] | None:
    """Two rows that have the same id, if this column is one of ids.

    Args:
        heading: The column's.
        ids: Its values, numbered from 0, with -1 where one is missing.
        outcomes: Something that copies of a row share, such as its label, numbered from 0.
    """
    rows, words = np.flatnonzero(ids >= 0), words_of(heading)
    _, first, ids, sizes = np.unique(
        ids[rows], return_index=True, return_inverse=True, return_counts=True
    )
    n, distinct, outcomes = len(rows), len(sizes), outcomes[rows]
    if not 1 < distinct < n or re.fullmatch(BOOKKEEPING, words):
        return None
    # With no more values than there are classes, it may be the class under another name.
    is_fine = distinct >= 2 * len(np.unique(outcomes))
    are_copies = is_fine and association(ids, outcomes) > 0.9
    if re.fullmatch(_OF_ONE_INPUT, words):
        repeats = True
    elif re.fullmatch(_MOSTLY_OF_ONE_INPUT, words):
        repeats = distinct > min(20, n / 2) and (are_copies or (is_fine and n <= 20 * distinct))
    else:
        # An index also repeats where tables were joined, but then its rows have nothing in common.
        repeats = are_copies and (bool(re.fullmatch(_INDEX, words)) or _are_too_regular(sizes))
    again = np.flatnonzero(first[ids] != np.arange(n))[0]
    return (int(rows[first[ids[again]]]), int(rows[again])) if repeats else None


def halves(x: np.ndarray) -> np.ndarray:
    """An outcome for rows with no labels: whether the sum of the inputs is above its median."""
    totals = np.reshape(x, (len(x), -1)).sum(axis=1)
    return (totals > np.median(totals)).astype(int)
