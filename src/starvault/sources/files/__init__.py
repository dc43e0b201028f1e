"""Reads deliveries that are files: CSV and its relatives, Parquet, JSON Lines and xlsx.

`formats` opens a file as a `table` of text cells. `fast` stages the tables that are clean, and `careful` the rest.
Both type the cells by the rules in `values`.
"""

from starvault.sources.files.careful import ERASED_KEY
from starvault.sources.files.desk import exact_paths
from starvault.sources.files.difference import stage_difference
from starvault.sources.files.erasure import blank, erased_cells, pinned, remains
from starvault.sources.files.sampling import guess, sample
from starvault.sources.files.staged import File, Reject, Staged
from starvault.sources.files.staging import line_of, refuse_other_spelling, stage
from starvault.sources.files.text import unpacked
from starvault.sources.files.totals import total_labels

__all__ = [
    "ERASED_KEY",
    "File",
    "Reject",
    "Staged",
    "blank",
    "erased_cells",
    "exact_paths",
    "guess",
    "line_of",
    "pinned",
    "refuse_other_spelling",
    "remains",
    "sample",
    "stage",
    "stage_difference",
    "total_labels",
    "unpacked",
]
