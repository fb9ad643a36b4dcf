"""Users' text on its way out: to a terminal, a page or a spreadsheet, none of which may obey it."""

import re

# Control characters but the line feed, and the marks that reverse the direction of what follows.
_CONTROL = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Where a formula could begin. A spreadsheet splits a CSV file at whichever separator its locale
# has, so a cell can start after any of them, even inside our quotation marks. Apostrophes are
# passed over, so that "=a" and "'=a" stay apart once one is added.
_FORMULA = re.compile(r"""(?:^|(?<=[;,|\n]))(?=['"\s]*[-+=@\uff0b\uff0d\uff1d\uff20])""")


def printable(text: str) -> str:
    """With each control character spelt out, as Python would write it."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def as_cell(text: str) -> str:
    """For a CSV file: printable, and with an apostrophe before whatever could be a formula."""
    return _FORMULA.sub("'", printable(text))
