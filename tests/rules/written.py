"""Deliveries written out by hand."""

from rules.steps import Delivery, Line, Load, State


def load(model, **files):
    """Each file is given as `source_yyyymmdd=[line, …]`, with a cell for each column that the model ever names.

    What follows the date, as in `source_yyyymmdd_b`, names a part.
    """
    return Load(tuple(delivery(State.first(model).file_columns, name, lines) for name, lines in files.items()))


def delivery(columns, name, lines):
    source, stamp, *part = name.split("_")
    rows = (Line(dict(zip(columns[source], line.split(","), strict=True))) for line in lines)
    return Delivery(source, stamp, "".join(f"_{word}" for word in part), tuple(columns[source]), tuple(rows))
