"""Bounds far above real use. A file past one is refused before it can fill the memory."""

LINE = 16 * 2**20  # characters in a row of CSV or JSON Lines
COLUMNS = 16_384
TITLE_LINES = 200  # lines searched for the header
NESTING = 100  # levels of a JSON value
UNPACKED_BYTES = 2**28  # a gzip file may always unpack to this much
UNPACKED_RATIO = 200  # and beyond that, to this many times its own size
WORKBOOK_BYTES = 2**30  # unpacked
SHEET_CELLS = 50_000_000  # rows times columns

LONG_LINE = f"a row is longer than the limit of {LINE // 2**20} MiB. Look for a quote that is never closed."
UNPACKS_TOO_FAR = (
    f"it unpacks to more than {UNPACKED_BYTES // 2**20} MiB, and to more than the limit of {UNPACKED_RATIO} times its "
    "size. If it is sound, deliver it unpacked."
)
MANY_COLUMNS = f"it has more columns than the limit of {COLUMNS:,}. Export fewer."
