"""What the command line uses of `io` beyond its public names. It may change."""

from pacjax.io._bundles import disclosure
from pacjax.io._certificates import RECORD, REPORT, check_cover, replaceable, write_certificate
from pacjax.io._checking import check_folder
from pacjax.io._files import sha256_of
from pacjax.io._plans import PLAN, finish, plan_file, unchanged_data, write_plan
from pacjax.io._reader import Reader, contents, in_reading_order
from pacjax.io._sheets import SHEET
