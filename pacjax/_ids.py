"""Whether rows that share an id are one input over again, and so not independent draws.

Identical rows are normal in a sample, and so are columns such as `store_id` that only group its
rows. What tells them from a repeated id is the heading, and how the values fall.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

OWNER = r"row|record|sample|case|patient|subject|participant|person|user|customer|client|serial"
_OF_AN_OWNER = rf"({OWNER}) ?(ids?|idx|index|no|nr|num|number)|id ({OWNER})"
ROW_ID = rf"{_OF_AN_OWNER}|id|idx|[gu]?uid|row|serial"
BOOKKEEPING = r"(cv |k ?)?fold|split|(sub)?set|batch|sample weights?|(note|comment|remark)s?"
_INPUT = r"image|img|audio|video|doc|document|question|example"
_FILE = rf"(({_INPUT}) ?)?(file ?)?(name|path|url|file|image|img)s?"
# The items of a list, such as input_ids_0, are no ids of rows.
ANY_ID = rf"{ROW_ID}|(?!.*ids \d)(.* )?(q?ids?|[gu]?uid)( .*)?|key|{_FILE}"
_OF_ONE_INPUT = rf"{ROW_ID}|({_INPUT}|q) ?(id|idx|no)"
_INDEX = r"|index|level 0|unnamed 0"


def words_of(name: str) -> str:
    """Small letters, with a space between words and around numbers: trueLabel2 is true label 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def codes_of(*columns: np.ndarray) -> np.ndarray:
    """Numbers from 0, which are the same for rows that are alike in all these columns."""
    codes = np.unique(columns[0], return_inverse=True)[1].ravel()
    return codes_of(codes + len(codes) * codes_of(*columns[1:])) if columns[1:] else codes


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


def _is_an_id(
    words: str, ids: np.ndarray, outcomes: Sequence[np.ndarray], others: Iterable[np.ndarray]
) -> bool:
    """Whether a column whose values repeat names inputs, and does not only group them."""
    sizes, labels = np.bincount(ids), codes_of(outcomes[0])
    n, distinct, paired = len(ids), len(sizes), sizes[sizes > 1].sum()
    # Copies of a row share its label, and whether the model is wrong on it.
    shared = [labels, *(codes_of(outcomes[0] != said) for said in outcomes[1:])]
    likeness = [association(ids, one) for one in shared]
    # With no more values than there are classes, it may be the class under another name.
    is_fine = distinct >= 2 * (labels.max() + 1)
    are_copies = is_fine and max(likeness) > 0.9
    # Rows can show that they are no copies only if many of them would differ by chance.
    can_tell = paired > 50 and any(paired * (1 - np.bincount(one).max() / n) > 10 for one in shared)
    if re.fullmatch(_OF_ONE_INPUT, words):
        # Each of several tasks may number its own inputs, which then have nothing in common.
        is_chance = can_tell and max(likeness) < 4 / paired**0.5
        may_restart = is_chance and not re.fullmatch(_OF_AN_OWNER, words)
        return not (may_restart and any(codes_of(ids, other).max() == n - 1 for other in others))
    if re.fullmatch(rf"(?!name$)({ANY_ID})|{OWNER}", words):
        are_small = is_fine and distinct > min(20, n / 2) and n <= 20 * distinct
        are_groups = (
            can_tell and max(likeness) < 0.25 and not re.fullmatch(f"{OWNER}|{_FILE}", words)
        )
        return (are_copies and distinct >= 10) or (are_small and not are_groups)
    # An index also repeats where tables were joined, but then its rows have nothing in common.
    if not are_copies or re.fullmatch(_INDEX, words):
        return are_copies
    # Under any other heading, a few equal inputs are normal. So are groups that share a label.
    share_errors = len(shared) > 1 and likeness[1] > 0.9 and distinct < 0.75 * n
    are_many = distinct >= max(20, 2 * (codes_of(*outcomes).max() + 1))
    return (share_errors and are_many) or _are_too_regular(sizes)


def repeated_id(
    columns: Sequence[tuple[str, np.ndarray]], *outcomes: np.ndarray
) -> tuple[int, int, int] | None:
    """The place of a column of ids, and two rows that have the same one, if there are any.

    Args:
        columns: Each one's heading, and its values numbered from 0, with -1 where one is missing.
        *outcomes: The rows' labels and then any predictions, or something else that copies share.
    """
    for place, (heading, values) in enumerate(columns):
        rows, words = np.flatnonzero(values >= 0), words_of(heading)
        _, first, ids = np.unique(values[rows], return_index=True, return_inverse=True)
        if not 1 < len(first) < len(rows) or re.fullmatch(BOOKKEEPING, words):
            continue
        tasks = (other[rows] for _, other in columns if other.max() < len(rows) / 2)
        if _is_an_id(words, ids, [one[rows] for one in outcomes], tasks):
            again = np.flatnonzero(first[ids] != np.arange(len(rows)))[0]
            return place, int(rows[first[ids[again]]]), int(rows[again])
    return None


def outcomes_of(x: np.ndarray, y: np.ndarray | None) -> np.ndarray:
    """The labels, if there are any that differ; or whether the inputs' sum is above its median."""
    if y is not None and (y != y[:1]).any():
        return y
    totals = np.reshape(x, (len(x), -1)).sum(axis=1)
    return totals > np.median(totals)
