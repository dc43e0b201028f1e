"""Finds the key of a source of files, and the columns that refer to other sources."""

from collections.abc import Iterator
from itertools import combinations

from starvault.init import draft, file_names
from starvault.init.draft import (
    KeyReference,
    NameHint,
    SourceDraft,
    identified,
    is_own_id,
    row_noun,
)
from starvault.init.source_rows import SourceRows
from starvault.model import Columns
from starvault.model.types import holds

KEY_PARTS = 6  # the likeliest columns, which are tried together


def find_key(rows: SourceRows, nouns: set[str]) -> Columns:
    """The likeliest columns that are never empty and tell a dump's rows apart. `nouns` are what all sources hold."""
    source = rows.source
    order = tuple(column for column in (source.version, source.updated, *source.added) if column)
    candidates = list(_key_candidates(rows, nouns))
    if source.interval:  # a table with history has a key that recurs, and perhaps a surrogate key that does not
        timed = [key for key in candidates if not rows.have_variants((*key, source.interval[0]), in_a_dump=True)]
        ids = (key for key in timed if source.is_history or (len(key) == 1 and NameHint.IDENTIFIER.fits(key[0])))
        named = [key for key in ids if len(key) == len(timed[0]) and not rows.have_overlaps(key)]
        if key := next((key for key in named if rows.have_twins(key)), named[0] if named and source.is_history else ()):
            source.is_history = True
            return key
        source.is_history = False
    lines = [*source.columns_like(NameHint.COUNTER), *source.columns_like(NameHint.ARTICLE)]
    for key in candidates:
        is_own = len(key) == 1 and is_own_id(key[0], source)  # then its repeats may be states of one row
        if rows.operation or "layout" in source.settings:
            repeats = rows.are_inserted_twice(key)
        elif rows.is_feed:
            repeats = not is_own and rows.have_variants((*key, *order), in_a_dump=True)
        elif is_own:
            repeats = rows.have_variants((*key, *order), in_a_dump=True)
        else:  # a customer who pays once a day is no key of payments, and two equal payments are two
            repeats = rows.have_variants(key, in_a_dump=not (source.is_events and source.times))
            repeats |= bool(source.measures) and rows.have_twins(key)
        if is_own and source.is_events and not rows.is_feed and rows.have_twins(key):  # an order may have lines
            repeats |= any(not rows.have_twins((*key, line)) for line in lines)
        if not repeats:
            return key
    return candidates[0] if candidates and rows.is_feed else ()


def _key_candidates(rows: SourceRows, nouns: set[str]) -> Iterator[Columns]:
    """In a few rows many columns are unique by chance, so only those named or placed like a key are tried."""
    source = rows.source
    control = {source.updated, source.version, *source.added, *source.deletion_flags, *rows.deletions}
    order = [
        name for name in source.types if name not in control and not (source.is_history and name in source.interval)
    ]
    if order[1:] and order[0] == "column_1" and rows.value("count(*) > 1 AND count(DISTINCT column_1) = 1"):
        del order[0]  # the record's type
    exact = [name for name in order if source.types[name] in ("text", "integer", "date")]
    filled = [name for name in exact if rows.value(f"count(*) = count({rows.keyed((name,))})")]
    ids = [name for name in filled if NameHint.IDENTIFIER.fits(name)]
    own = [name for name in ids if is_own_id(name, source)]
    may_refer = source.is_events or (source.times and source.measures) or len(ids) > 1
    foreign = [name for name in ids if may_refer and name not in own and identified(name) in nouns]
    leading = [name for name in filled if name in order[:3] and (name not in source.measures or name == order[0])]
    first = [name for name in leading if name == order[0] and not NameHint.MONEY.fits(name)]
    is_events = source.is_events and not rows.is_feed
    if is_events and not ids:
        return  # two sales of one thing on one day are two sales
    yield from ((name,) for name in dict.fromkeys([*own, *first, *ids]) if name not in foreign)
    counters = [name for name in filled if NameHint.COUNTER.fits(name) or (own and NameHint.ARTICLE.fits(name))]
    folders = [
        name for name in filled if name in map(draft.slug, file_names.partitions(rows.files[0].name, dates=False))
    ]
    days = [] if is_events else [name for name in filled if name in source.times]
    parts = list(dict.fromkeys([*ids[:1], *counters, *folders, *ids, *days, *([] if is_events else leading)]))
    if is_events and source.times and not counters:
        return
    for size in (2, 3):
        yield from (tuple(sorted(chosen, key=order.index)) for chosen in combinations(parts[:KEY_PARTS], size))


def find_references(rows: SourceRows, sources: list[SourceRows]) -> list[KeyReference]:
    """Columns that are named as another source's key, and then codes that are nearly all among its keys."""
    source, references = rows.source, list[KeyReference]()
    keyed = sorted((other for other in sources if other.source.key), key=lambda other: len(other.source.name))
    codes = [
        name for name, kind in source.types.items() if kind == "text" and name not in (*source.key, *rows.deletions)
    ]
    named = [(by, other, 0.01) for other in keyed for by in _named_like_key(source, other.source)]
    named.sort(key=lambda entry: identified(entry[0][0]) != row_noun(entry[1].source.name))
    coded = [((name,), other, 0.9) for other in keyed for name in codes if _key_types(other.source) == ["text"]]
    for by, other, least_share in (*named, *coded):
        kinds = zip(by, _key_types(other.source), strict=True)
        if (
            not any(set(by) <= set(known.by) for known in references)
            and not (other is rows and by == source.key)
            and all(holds(source.types[name], kind) for name, kind in kinds)
            and rows.share_among(by, other) >= least_share
        ):
            references.append(KeyReference(by, other.source.name))
    return sorted(references, key=lambda reference: list(source.types).index(reference.by[0]))


def _key_types(source: SourceDraft) -> list[str]:
    return [source.types[name] for name in source.key]


def _named_like_key(source: SourceDraft, other: SourceDraft) -> list[Columns]:
    if len(other.key) > 1:
        return [other.key] if set(other.key) <= set(source.types) and other.key != source.key else []
    (key,) = other.key
    is_specific = bool(identified(key)) and NameHint.IDENTIFIER.fits(key)  # unlike `id` or `date`
    like_key = {name for name in source.types if is_specific and f"_{name}".endswith(f"_{key}")}
    like_source = {name for name in source.types if identified(name) == row_noun(other.name)} - set(source.times)
    return [(name,) for name in source.types if name in like_key | like_source]
