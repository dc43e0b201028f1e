"""Finds each source's key, and the columns that refer to other sources' keys."""

from collections.abc import Iterator
from itertools import combinations

from starvault.init import words
from starvault.init.rows import Rows
from starvault.init.sketch import Reference, Sketch
from starvault.init.words import suggests
from starvault.model.table import Columns
from starvault.model.types import widens

KEY_PARTS = 6  # the likeliest columns, which are tried together


def find_key(rows: Rows, subjects: set[str]) -> Columns:
    """The likeliest columns that are never empty and tell a dump's rows apart."""
    sketch = rows.sketch
    order = tuple(column for column in (sketch.version, sketch.updated) if column)
    candidates = list(_candidates(rows, subjects))
    for key in candidates:
        is_own = len(key) == 1 and _is_own(key[0], sketch)  # then its repeats may be states of one row
        if is_own and rows.operation:
            return key
        if is_own or rows.operation:
            repeats = rows.vary((*key, *order), in_a_dump=True)
        else:  # a customer who pays once a day is no key of payments
            repeats = rows.vary(key, in_a_dump=not (sketch.is_events and sketch.times))
        if not repeats:
            return key
    return candidates[0] if candidates and rows.operation else ()


def _is_own(column: str, sketch: Sketch) -> bool:
    subject = words.subject(sketch.name)
    return suggests(words.IDENTIFIER, column) and words.stem(column) in ("", subject, subject.rpartition("_")[2])


def _candidates(rows: Rows, subjects: set[str]) -> Iterator[Columns]:
    """In a few rows many columns are unique by chance, so only those named or placed like a key are tried."""
    sketch, order = rows.sketch, list(rows.sketch.types)
    control = (sketch.updated, sketch.version, rows.operation and rows.operation[0])
    exact = [name for name in order if sketch.types[name] in ("text", "integer", "date") and name not in control]
    full = [name for name in exact if rows.value(f"count(*) = count({rows.keyed((name,))})")]
    ids = [name for name in full if suggests(words.IDENTIFIER, name)]
    own = [name for name in ids if _is_own(name, sketch)]
    is_events = sketch.is_events
    may_refer = is_events or (sketch.times and sketch.measures) or len(ids) > 1
    foreign = [name for name in ids if may_refer and name not in own and words.stem(name) in subjects]
    leading = [name for name in full if name in order[:3] and (name not in sketch.measures or name == order[0])]
    first = [name for name in leading if name == next(name for name in order if name not in control)]
    if is_events and not ids:
        return  # two sales of one thing on one day are two sales
    yield from ((name,) for name in dict.fromkeys([*own, *first, *ids]) if name not in foreign)
    counters = [name for name in full if suggests(words.COUNTER, name)]
    days = [] if is_events else [name for name in full if name in sketch.times]
    parts = list(dict.fromkeys([*ids[:1], *counters, *ids, *days, *([] if is_events else leading)]))[:KEY_PARTS]
    if is_events and sketch.times and not counters:
        return
    for size in (2, 3):
        yield from (tuple(sorted(chosen, key=order.index)) for chosen in combinations(parts, size))


def find_references(rows: Rows, sources: list[Rows]) -> list[Reference]:
    """Columns that are named as another source's key, and then codes that are nearly all among its keys."""
    sketch, found = rows.sketch, list[Reference]()
    keyed = sorted((other for other in sources if other.sketch.key), key=lambda other: len(other.sketch.name))
    codes = [name for name, kind in sketch.types.items() if kind == "text" and name not in sketch.key]
    named = [(by, other, 0.01) for other in keyed for by in _named_for(sketch, other.sketch)]
    named.sort(key=lambda entry: words.stem(entry[0][0]) != words.subject(entry[1].sketch.name))
    coded = [((name,), other, 0.9) for other in keyed for name in codes if _kinds(other.sketch) == ["text"]]
    for by, other, needed in (*named, *coded):
        kinds = zip(by, _kinds(other.sketch), strict=True)
        if (
            not any(set(by) <= set(known.by) for known in found)
            and not (other is rows and by == sketch.key)
            and all(kind == "text" or widens(sketch.types[name], kind) for name, kind in kinds)
            and rows.share_among(by, other) >= needed
        ):
            found.append(Reference(by, other.sketch.name))
    return sorted(found, key=lambda reference: list(sketch.types).index(reference.by[0]))


def _kinds(sketch: Sketch) -> list[str]:
    return [sketch.types[name] for name in sketch.key]


def _named_for(sketch: Sketch, other: Sketch) -> list[Columns]:
    if len(other.key) > 1:
        return [other.key] if set(other.key) <= set(sketch.types) and other.key != sketch.key else []
    (key,) = other.key
    is_telling = bool(words.stem(key)) and suggests(words.IDENTIFIER, key)  # unlike `id` or `date`
    return [
        (name,)
        for name in sketch.types
        if (is_telling and f"_{name}".endswith(f"_{key}"))
        or (words.stem(name) == words.subject(other.name) and name not in sketch.times)
    ]
