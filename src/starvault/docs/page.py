"""The HTML page: one file, with no script and no request."""

import datetime as dt
from decimal import Decimal
from typing import Any

import jinja2

from starvault import sql
from starvault.docs import stars
from starvault.docs.figures import Record
from starvault.docs.lineage import Diagram
from starvault.docs.mapping import Mapping


def shown(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value:f}"
        case dt.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(value)


def number(value: int | Decimal | None) -> str:
    return (
        "NULL"
        if value is None
        else f"{value:,f}".rstrip("0").rstrip(".")
        if isinstance(value, Decimal)
        else f"{value:,}"
    )


def percent(share: Decimal) -> str:
    return f"{float(share) * 100:,.0f}%" if share >= 10 else f"{float(share) * 100:.3g}%"


def cut(text: str, letters: float) -> str:
    return text if len(text) <= letters else f"{text[: int(letters) - 1]}…"


def difference(check: Record) -> Decimal | None:
    """As a share of the source value. None if it is no share: a zero source, or a NULL."""
    source, target = check["source_value"], check["target_value"]
    if source == target:
        return Decimal(0)
    return abs((source - target) / source) if source and target is not None else None


def sparkline(counts: list[int], width: int, height: int) -> str:
    """The points of a line whose scale starts at zero."""
    points, top = counts * 2 if len(counts) == 1 else counts, max(counts) or 1
    step = width / (len(points) - 1)
    return " ".join(f"{place * step:.1f},{height - (height - 2) * rows / top:.1f}" for place, rows in enumerate(points))


def render(mapping: Mapping, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("starvault.docs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {one.__name__: one for one in (shown, number, percent, cut, difference, sparkline)}
    environment.globals |= {
        "ids": {label: f"t{place}" for place, label in enumerate(mapping.entries)},
        "mapping": mapping,
        "MIN": sql.MIN_TIME,
        "MAX": sql.MAX_TIME,
        "box": stars,
    }
    page = environment.get_template("page.html")
    return page.render(lineage=Diagram(mapping.entries), stars=stars.stars(mapping), **context)
