"""Whether a folder's report says what its record does. Anyone can work out a hash again.

The page is written afresh and compared. Another version of pacjax may have worded it otherwise, so
its page is held to the record by its numbers and its warnings.
"""

import math
import re
from html import unescape
from pathlib import Path

from pacjax._escaping import printable
from pacjax._version import __version__
from pacjax.certificates import Finding, Record
from pacjax.certificates.internal import Figure, kind_of
from pacjax.io._certificates import REGIONS, REPORT
from pacjax.io._files import read_bytes
from pacjax.io._report import page

_DATE = r"\d{4}-\d\d-\d\d \(UTC\)"
_NUMBER = re.compile(r"(?<![\w.])(\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)(%| percentage)?(?!\.?\w)")


def _without_what_varies(html: str) -> str:
    return re.sub(rf"(?<=base64,)[\w+/=]*|(?<=<td>){_DATE}", "", html)


def _words(html: str) -> str:
    return re.sub(_DATE, "", unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", html)))


def _numbers(text: str) -> list[float]:
    found = _NUMBER.findall(text)
    return [float(digits.replace(",", "")) / (100 if per else 1) for digits, per in found]


def _strangers(numbers: list[float], known: list[float], tolerance: float) -> list[float]:
    return [n for n in numbers if not any(math.isclose(n, k, rel_tol=tolerance) for k in known)]


def _by_its_numbers(c: Record, saved: str, fresh: str) -> Finding:
    claims = [_words(one) for one in re.findall(r'(?s)<p class="?claim"?>(.*?)</p>', saved)]
    stated, due = _numbers(" ".join(claims[:1])), _numbers(kind_of(c).report(c, None).claim)
    levels = [1, c.delta, *_numbers(" ".join(re.findall(r"[\d.]+% confidence", fresh)))]
    bound = _strangers(due, levels[2:], 0)[:1]
    if _strangers(stated, due + levels, 1e-9) or _strangers(bound, stated, 1e-9):
        return Finding("report", "failed", "Its claim is not the one that the record gives.")
    words = _words(saved)
    if any(warning not in words for warning in c.warnings):
        return Finding("report", "failed", "It lacks a warning that the record has.")
    verdicts = [re.findall(r"<th>Target</th><td>(Met|Missed)", one) for one in (saved, fresh)]
    banners = [re.findall(r'(?s)<p class="outcome.*?</strong>', one) for one in (saved, fresh)]
    if verdicts[0] not in ([], verdicts[1]) or banners[0] not in ([], banners[1]):
        return Finding("report", "failed", "What it says of the target is not so.")
    known = [*_numbers(_words(fresh)), *levels, c.seed or 0]
    if " ".join(claims[:1]).split() != printable(kind_of(c).report(c, None).claim).split():
        doubt = "Its claim has the record's numbers, but in words that this version cannot confirm."
        return Finding("report", "unchecked", f"{doubt} Save the certificate again.")
    if others := _strangers(_numbers(words), known, 1e-3):
        doubt = f"Its claim is the record's, but this version cannot confirm its {others[0]:g}."
        return Finding("report", "unchecked", f"{doubt} Save the certificate again.")
    passed = "Another version worded it. Its claim and its other numbers are the record's."
    return Finding("report", "passed", passed)


def report_finding(c: Record, folder: Path) -> Finding:
    """For a report that has the stated hash, of a record whose bound has been checked."""
    saved = read_bytes(folder / REPORT).decode(errors="replace")
    own = {} if kind_of(c).regions is None else {REGIONS: (folder / REGIONS).read_bytes()}

    def blank(_: Figure) -> bytes | None:
        return b"" if "<figure>" in saved else None

    fresh = page(c, None, own, draw=blank).encode(errors="backslashreplace").decode()
    is_ours = c.versions.get("pacjax") == __version__
    if is_ours and c.assumptions != kind_of(c).conclude(c).assumptions:
        return Finding("report", "failed", "Its assumptions are not those of the record's method.")
    if _without_what_varies(saved) == _without_what_varies(fresh):
        passed = "The record gives the same page, word for word. Figures are not drawn again."
        return Finding("report", "passed", passed)
    if is_ours:
        return Finding("report", "failed", "It is not the page that the record gives.")
    return _by_its_numbers(c, saved, fresh)
