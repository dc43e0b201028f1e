"""A model's expressions and values, as an engine's SQL."""

from collections.abc import Callable, Iterable, Sequence

from starvault import sql
from starvault.engines import Engine
from starvault.model import Source, Types, Value
from starvault.model.derivation import UNCHANGED, Expression, Zones
from starvault.model.settings import as_tuple

VERSION_SEGMENT = 40  # the most letters and digits that may follow each other in a text version
_KEY_PARTS = {"date_key": ("year", "month", "day"), "time_key": ("hour", "minute", "second")}


def expression(engine: Engine, written: Expression | None) -> str:
    """A condition that is left out is true."""
    if written is None:
        return "TRUE"
    if written.column:
        return written.sql
    return engine.cast(f"({engine.expression(written.sql, written.inputs)})", written.type)


def value(engine: Engine, name: str, declared: Value) -> str:
    """A Python function's result is read from the column that `derivation` adds for it."""
    written = declared.expression
    text = expression(engine, written) if written else sql.quote(f"_result_{name}")
    if written and declared.form == "text":
        text = engine.text(text, written.type)
    elif declared.form in _KEY_PARTS:
        text = calendar_key(engine, text, declared.zone, declared.form)
    elif written and written.type != declared.type:
        text = engine.cast(text, declared.type)
    if declared.master:
        text = f"coalesce({sql.quote(declared.master)}, {text})"
    return text if declared.default is None else f"coalesce({text}, {default(engine, declared)})"


def with_operands(engine: Engine, rows: str, calls: Sequence[Expression], group: str) -> str | None:
    """A query of the rows with the operands of these aggregates, if they have any. `group` lists what is grouped by."""
    cells = {}
    for operand in (operand for call in calls for operand in call.operands):
        cells[operand.name] = text = expression(engine, operand.value)
        if operand.ties:
            order = sql.listed(f"{part} NULLS LAST" for part in (text, *map(sql.quote, operand.ties)))
            rank = f"row_number() OVER ({f'PARTITION BY {group} ' if group else ''}ORDER BY {order})"
            cells[operand.name] = f"CASE WHEN {text} IS NOT NULL THEN {rank} END"
    return f"SELECT r.*, {sql.aliased(cells)} FROM {rows} r" if cells else None


def parts(engine: Engine, by: Sequence[Value], names: Iterable[str]) -> dict[str, str]:
    return {name: value(engine, name, part) for name, part in zip(names, by, strict=True)}


def instant(engine: Engine, source: Source, column: str, earlier_zones: Zones, *, inclusive: bool = False) -> str:
    """A source's date or timestamp as a UTC timestamp. A date begins at midnight in the zone of its delivery.

    For an `inclusive` end, it is what comes after: the next day, or after another time than midnight or 23:59, the
    next second.
    """
    time, is_day = engine.cast(sql.quote(column), "timestamp"), source.stored[column] == "date"
    if not (is_day or inclusive):
        return time

    def in_utc(zone: str) -> str:
        local = time if is_day or zone == "UTC" else engine.local_time(time, zone)
        day = engine.cast(engine.cast(local, "date"), "timestamp")
        start = f"({day} + INTERVAL '1' DAY)" if inclusive else local
        utc = start if zone == "UTC" else engine.utc_time(start, zone)
        if is_day:
            return utc
        second = engine.cast(f"date_trunc('second', {time})", "timestamp")
        midnight = day if zone == "UTC" else engine.utc_time(day, zone)  # the clocks may skip it
        names_a_day = f"{time} = {midnight} OR {local} + INTERVAL '1' MINUTE >= {start}"
        return f"CASE WHEN {names_a_day} THEN {utc} ELSE {second} + INTERVAL '1' SECOND END"

    earlier = (f"WHEN _delivery_id <= {last} THEN {in_utc(zone)}" for last, zone in earlier_zones.get(source.name, ()))
    cases, today = " ".join(earlier), in_utc(source.settings.timezone)
    return f"CASE {cases} ELSE {today} END" if cases else today


def version_order(source: Source, translate: Callable[[str, Types], str] | None = None) -> list[str]:
    """Values that sort as the source's versions do: in DuckDB's SQL, or as `translate` gives them.

    A text is compared run by run, the shorter run first. So each run of letters and digits is padded to one width.
    """
    order = []
    for name in source.version:
        value = sql.quote(name)
        if source.stored[name] == "text":
            runs = f"regexp_replace('.' || {value} || '.', '[^0-9A-Za-z]+', '.{' ' * VERSION_SEGMENT}', 'g')"
            value = f"regexp_replace({runs}, ' *([ 0-9A-Za-z]{{{VERSION_SEGMENT}}}[.])', '\\1', 'g')"
            value = translate(value, {name: "text"}) if translate else value
        order.append(value)
    return order


def default(engine: Engine, declared: Value) -> str:
    return engine.cast(engine.literal(declared.default), declared.type)


def calendar_key(engine: Engine, time: str, zone: str, form: str) -> str:
    """The beginning and the end of time keep their dates in any zone, and no date lies outside the years 1 to 9999."""
    local = time if zone == "UTC" else engine.local_time(time, zone)
    high, middle, low = (engine.cast(f"floor({engine.date_part(part, local)})", "integer") for part in _KEY_PARTS[form])
    key = f"({high} * 10000 + {middle} * 100 + {low})"
    if form == "time_key":
        return key
    return f"""CASE WHEN {time} = {sql.MIN} THEN 19000101 WHEN {time} >= {sql.MAX} THEN 99991231
                    WHEN {time} IS NOT NULL THEN least(greatest({key}, 10101), 99991231) END"""


def joined(engine: Engine, columns: Types) -> str:
    """The columns as one text that no other values give: joined by ||, with ^^ for NULL, and \\ | ^ escaped."""
    texts = []
    for name, kind in columns.items():
        text = engine.text(sql.quote(name), kind)
        for sign in "\\|^" if kind == "text" else "":
            text = f"replace({text}, {engine.string(sign)}, {engine.string(chr(92) + sign)})"
        texts.append(text)
    return delimited(texts)


def delimited(parts: Iterable[str]) -> str:
    """Texts joined by ||, with ^^ for NULL."""
    texts = [f"coalesce({part}, '^^')" for part in parts]
    while len(texts) > 1:  # PostgreSQL's functions take 100 arguments
        texts = [f"concat_ws('||', {sql.listed(texts[start : start + 90])})" for start in range(0, len(texts), 90)]
    return texts[0] if texts else "''"


def is_unchanged(engine: Engine, column: str) -> str:
    return f"coalesce(position({engine.string(f'.{column}.')} IN {UNCHANGED}) > 0, FALSE)"


def scope(engine: Engine, source: Source) -> str:
    """A row's values in the columns of `complete_for`, as one text."""
    return joined(engine, {name: source.stored[name] for name in as_tuple(source.settings.complete_for)})


def row_hash(engine: Engine, columns: Types) -> str:
    """Tells any two rows apart. A float's text has 15 digits, so what that leaves over is hashed too."""
    texts = [joined(engine, columns)]
    for name in (sql.quote(name) for name, kind in columns.items() if kind == "float"):
        rest = f"({name} - {engine.cast(engine.text(name, 'float'), 'float')})"
        texts.append(f"'|' || coalesce({engine.text(rest, 'float')}, '')")
    return f"md5({sql.balanced(texts, '||')})"


def shown_key(engine: Engine, columns: Types, table: str = "") -> str:
    """A business key as people read it."""
    return f"concat_ws('||', {sql.listed(engine.text(sql.quote(name, table), kind) for name, kind in columns.items())})"
