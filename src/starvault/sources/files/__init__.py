"""Reads delivered files into typed rows in the local DuckDB. This is called staging.

A file of any format (`delimited`, `fixed_width`, `jsonlines`, `debezium`, `parquet`, `workbook`, `custom_reader`) is
unpacked (`compression`) and opened as a `table` of text cells. `computed` adds the cells of `from` and of Hive folders,
and the SQL in `values` gives each cell its type.
`staging` tries one fast statement, which fails on anything unusual, and then falls back on `validation`, which
explains each bad row, after the `detection` of each column's format. `mending` lets DuckDB read a CSV file with a few
unsound rows, and `open_quotes` finds rows that were swallowed. `totals` guards against sums among the rows,
`changed_lines` reads only what differs between two dumps, which it learns from each one's `line_index`;
`changed_rows` does so for Parquet. `erasure` removes a person from an archived file.
`headers` finds the declared columns in a file, and `spellings` compares its formats with those of other deliveries.
`processes` shares out the work that Python does on a large file.

Every function here works on a connection of its own, so it may be called inside a transaction on the local DuckDB.
The relations that it returns last as long as that DuckDB, whatever becomes of the transaction.
"""

from starvault.sources.files.compression import unpacked as unpacked
from starvault.sources.files.connection import exact_paths as exact_paths
from starvault.sources.files.erasure import blank as blank
from starvault.sources.files.erasure import erased_cells as erased_cells
from starvault.sources.files.erasure import options_for_copy as options_for_copy
from starvault.sources.files.erasure import remains as remains
from starvault.sources.files.file import File as File
from starvault.sources.files.file import KeySummary as KeySummary
from starvault.sources.files.file import Outline as Outline
from starvault.sources.files.file import Reject as Reject
from starvault.sources.files.file import Staged as Staged
from starvault.sources.files.spellings import refuse_assumed_point as refuse_assumed_point
from starvault.sources.files.spellings import refuse_other_spelling as refuse_other_spelling
from starvault.sources.files.staging import is_terminated as is_terminated
from starvault.sources.files.staging import line_of as line_of
from starvault.sources.files.staging import stage as stage
from starvault.sources.files.validation import ERASED_KEY as ERASED_KEY
