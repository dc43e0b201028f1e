"""Deliveries written out by hand."""

import datetime as dt
from decimal import Decimal

from rules.oracle.history import BAD
from rules.steps import Delivery, Line, Load, State

READERS = {"text": str, "integer": int, "date": dt.date.fromisoformat, "timestamp": dt.datetime.fromisoformat}


def load(model, **files):
    """Each file is given as `source_yyyymmdd=[line, …]`, with cells for the columns of the model's last form."""
    return Load(tuple(delivery(State.first(model).last_sources, name, lines) for name, lines in files.items()))


def delivery(sources, name, lines):
    source, stamp = name.split("_")
    types = sources[source]["columns"]
    rows = (zip(types, line.split(","), strict=True) for line in lines)
    typed = (Line({column: cell(text, types[column]) for column, text in row}) for row in rows)
    return Delivery(source, stamp, "", tuple(types), tuple(typed))


def cell(text, kind):
    return READERS.get(kind, Decimal)(text) if text and text != BAD else text or None
