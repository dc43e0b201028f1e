"""Notes which fast paths the loads take. The real code runs: it is only watched."""

from starvault import derivation, history, sql
from starvault.history import journal
from starvault.history.changes import Feed
from starvault.history.snapshot import Snapshots
from starvault.reported.states import TableHistory
from starvault.runner import writing
from starvault.sources import line_indexes, reader
from starvault.sources.files import changed_lines, changed_rows, detection, fast_pass, line_index
from starvault.sources.files import staging as staging_module
from starvault.sources.files.mending import Mender
from starvault.sources.files.validation import ValidatingReader
from starvault.sources.reader import Reader
from starvault.tables import facts
from starvault.tables.hubs import HubOrLink

FOR_SOURCES = {
    "a dump by its changed lines",
    "a dump with rejects by its changed lines",
    "a dump whose lines prove too little",
    "a first snapshot load with one row a key",
    "a first changes load with one row a key",
    "timelines that were only extended",
    "facts on keys of many versions",
    "a file read ahead",
    "a file that is typed as it is read",
    "a file of which only a sample was validated",
    "a sample of several files",
    "a mended copy",
    "a column that needs no parser",
    "a feed whose times all differ",
}
FOR_READERS = {"dates of which few formats were tried", "a sample that shows a format", "a bad row found by its place"}
FOR_VERSIONS = {"a feed whose versions came in order", "a feed with keys in order and out of it"}
FOR_VAULTS = {
    "a hub grown from its stored rows",
    "a link grown from its stored rows",
    "keys that a vault table need not read",
}
FOR_NEXT_ROWS = {
    "a snapshot journal with next rows",
    "a changes journal with next rows",
    "a next row that starts with the last",
    "a feed's events that do not all follow",
    "a dimension with next rows",
    "a satellite with next rows",
}
FOR_PARQUET = {"a Parquet dump by its changed rows"}
ON_DUCKDB = {"an old state by a bitmap of closed rows"}
RARE = {"a dump whose changed lines repeat a key"}


def watched(monkeypatch):
    """A set that gains the name of each path as it is taken."""
    taken, differences = set(), []

    def watch(owner, name, note):
        real = getattr(owner, name)

        def watching(*arguments, **options):
            result = real(*arguments, **options)
            note(result, *arguments, **options)
            return result

        monkeypatch.setattr(owner, name, watching)

    def by_lines(result, snapshots):
        if differences:
            fallback = "whose changed lines repeat a key" if differences.pop() else "whose lines prove too little"
            taken.add("a dump by its changed lines" if result else f"a dump {fallback}")
            if result and snapshots.series.has_rejects:
                taken.add("a dump with rejects by its changed lines")

    def first_load(_, run, revision, rows, *, single):
        if single:
            taken.add(f"a first {revision.source.mode} load with one row a key")

    def growth(key_sets, owner, run):
        if any(keys.input_rows for keys in key_sets):
            taken.add(f"a {type(owner).__name__.lower()} grown from its stored rows")

    def extension(key_sets, *_, **__):
        if any(keys.delta.is_extended and keys.delta.before for keys in key_sets):
            taken.add("timelines that were only extended")

    def next_rows(key_sets, run, source, keys, added, stored):
        extension(key_sets)
        if key_sets and stored:
            taken.add(f"a {source.mode} journal with next rows")
        if key_sets and not key_sets[0].delta.ended:
            taken.add("a next row that starts with the last")

    def next_events(rows, feed, *_):
        if not rows and feed.revision.may_extend(feed.run):
            taken.add("a feed's events that do not all follow")

    def next_versions(changes, run, table, *_):
        if changes.has("I") and changes.has("U") and table.schema != "history":
            taken.add(f"a {'dimension' if table.schema == 'mart' else 'satellite'} with next rows")

    def unread(key_sets, run, origin, _):
        if key_sets != run.changed(origin.table):
            taken.add("keys that a vault table need not read")

    def points(_, *__, long_history):
        if long_history:
            taken.add("facts on keys of many versions")

    def staging(_, own, source, deliveries):
        if own._prefetched.keys() & deliveries:
            taken.add("a file read ahead")

    def distinct_times(events, *_):
        if events.times_differ:
            taken.add("a feed whose times all differ")
        if events.came_in_order:
            taken.add("a feed whose versions came in order")

    def disorder(keys, feed, events):
        all_keys = f"SELECT DISTINCT {sql.names(feed.key)} FROM {events.rows} e"
        if keys and keys.rows < feed.engine.value(f"SELECT count(*) FROM ({all_keys}) k"):
            taken.add("a feed with keys in order and out of it")

    def if_given(path):
        return lambda result, *_, **__: result and taken.add(path)

    def pruned(possible, _, formats, texts):
        if len(possible) < len(formats):
            taken.add("dates of which few formats were tried")

    def unparsed(_, own):
        if own.without_parsing:
            taken.add("a column that needs no parser")

    def sampled(staged, tables, *_):
        if staged:
            if len(tables) > 1:
                taken.add("a sample of several files")
            taken.add("a file of which only a sample was validated")
            if any(outline.formats for outline in staged.outlines.values()):
                taken.add("a sample that shows a format")

    watch(Feed, "without_duplicates", distinct_times)
    watch(Feed, "_disordered_keys", disorder)
    monkeypatch.setattr(history, "MANY_VERSIONS", 2)
    monkeypatch.setattr(reader, "PREFETCH_FROM_BYTES", 0)
    monkeypatch.setattr(reader, "PARQUET_FROM_BYTES", 0)
    monkeypatch.setattr(changed_rows, "MAX_CHANGED", 1)
    monkeypatch.setattr(staging_module, "MANY_ROWS", 4)
    monkeypatch.setattr(line_indexes, "FROM_BYTES", 0)
    monkeypatch.setattr(line_index, "CHUNK_LINES", 3)
    monkeypatch.setattr(changed_lines, "HEAD_LINES", 2)
    monkeypatch.setattr(changed_lines, "MAX_CHANGED", 1)
    monkeypatch.setattr(fast_pass, "SAMPLED_FROM_BYTES", 0)
    monkeypatch.setattr(fast_pass, "HEAD_RECORDS", 2)
    watch(fast_pass, "stage_plain", if_given("a file that is typed as it is read"))
    watch(fast_pass, "stage_ordinary", sampled)
    watch(Mender, "mend", if_given("a mended copy"))
    watch(Mender, "places", if_given("a bad row found by its place"))
    watch(detection, "_possible", pruned)
    watch(ValidatingReader, "stage", unparsed)
    watch(changed_rows, "stage_difference", if_given("a Parquet dump by its changed rows"))
    watch(TableHistory, "_closed_since", if_given("an old state by a bitmap of closed rows"))
    watch(Reader, "stage", staging)
    watch(journal, "rewrite", extension)
    watch(journal, "extend", next_rows)
    watch(Feed, "next_rows", next_events)
    watch(writing, "_extend", next_versions)
    watch(facts, "point_join", points)
    watch(Reader, "difference", lambda result, *_: differences.append(result))
    watch(Snapshots, "read_changed_lines", by_lines)
    watch(derivation, "keys_changed_in", unread)
    watch(journal, "fill", first_load)
    watch(HubOrLink, "affected_keys", growth)
    return taken
