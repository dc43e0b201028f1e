"""Deliveries written out by hand."""

from rules.steps import Delivery, Line, Load, State


def load(model, **files):
    """Each file is given as `source_yyyymmdd=[line, …]`, with a cell for each column that the model ever names.

    What follows the date, as in `source_yyyymmdd_b`, names a part.
    """
    return Load(tuple(delivery(State.first(model).file_columns, name, lines) for name, lines in files.items()))


def delivery(columns, name, lines):
    source, stamp, *part = name.split("_")
    rows = (line(columns[source], text.split(",")) for text in lines)
    return Delivery(source, stamp, "".join(f"_{word}" for word in part), tuple(columns[source]), tuple(rows))


def line(columns, cells):
    """It may end in one cell too many."""
    is_ragged = cells[-1] == "surplus"
    own = cells[:-1] if is_ragged else cells
    return Line(dict(zip(columns, own, strict=True)), len(own) if is_ragged else None)
