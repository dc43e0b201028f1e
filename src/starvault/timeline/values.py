"""A model's expressions and values, as an engine's SQL."""

from collections.abc import Callable, Iterable, Sequence

from starvault import sql
from starvault.engines import Engine
from starvault.model.design import Expression, Source, Value
from starvault.model.types import Types

GHOST = "0" * 32
VERSION_RUN = 40  # letters and digits in a row, in a text version
_KEY_PARTS = {"date_key": ("year", "month", "day"), "time_key": ("hour", "minute", "second")}


def expression(engine: Engine, found: Expression | None) -> str:
    """A condition that is left out is true."""
    if found is None:
        return "TRUE"
    if found.column:
        return found.sql
    return engine.cast(f"({engine.expression(found.sql, found.inputs)})", found.type)


def value(engine: Engine, name: str, asked: Value) -> str:
    """A Python function's result is read from the column that `functions.called` adds."""
    found = asked.expression
    text = expression(engine, found) if found else sql.quote(f"_result_{name}")
    if found and asked.form == "text":
        text = engine.text(text, found.type)
    elif asked.form in _KEY_PARTS:
        text = calendar_key(engine, text if asked.zone == "UTC" else engine.local_time(text, asked.zone), asked.form)
    elif found and found.type != asked.type:
        text = engine.cast(text, asked.type)
    if asked.master:
        text = f"coalesce({sql.quote(asked.master)}, {text})"
    return text if asked.default is None else f"coalesce({text}, {default(engine, asked)})"


def parts(engine: Engine, by: Sequence[Value], names: Iterable[str]) -> dict[str, str]:
    return {name: value(engine, name, part) for name, part in zip(names, by, strict=True)}


def instant(engine: Engine, value: str, kind: str, zone: str) -> str:
    """A date or a timestamp as a UTC timestamp. A date begins at midnight in the zone."""
    time = engine.cast(value, "timestamp")
    return engine.utc_time(time, zone) if kind == "date" and zone != "UTC" else time


def version_order(source: Source, translate: Callable[[str, Types], str] | None = None) -> list[str]:
    """Values that sort as the source's versions do: in DuckDB's SQL, or as `translate` gives them.

    A text is compared run by run, the shorter run first. So each run of letters and digits is padded to one width.
    """
    order = []
    for name in source.version:
        value = sql.quote(name)
        if source.stored[name] == "text":
            runs = f"regexp_replace('.' || {value} || '.', '[^0-9A-Za-z]+', '.{' ' * VERSION_RUN}', 'g')"
            value = f"regexp_replace({runs}, ' *([ 0-9A-Za-z]{{{VERSION_RUN}}}[.])', '\\1', 'g')"
            value = translate(value, {name: "text"}) if translate else value
        order.append(value)
    return order


def default(engine: Engine, asked: Value) -> str:
    return engine.cast(engine.literal(asked.default), asked.type)


def calendar_key(engine: Engine, time: str, form: str) -> str:
    high, middle, low = (engine.cast(f"floor(extract({part} FROM {time}))", "integer") for part in _KEY_PARTS[form])
    return f"({high} * 10000 + {middle} * 100 + {low})"


def joined(engine: Engine, columns: Types) -> str:
    """The columns as one text that no other values give: joined by ||, with ^^ for NULL, and \\ | ^ escaped."""
    texts = []
    for name, kind in columns.items():
        text = engine.text(sql.quote(name), kind)
        for sign in "\\|^" if kind == "text" else "":
            text = f"replace({text}, {engine.string(sign)}, {engine.string(chr(92) + sign)})"
        texts.append(f"coalesce({text}, '^^')")
    while len(texts) > 1:  # PostgreSQL's functions take 100 arguments
        texts = [f"concat_ws('||', {sql.listed(texts[start : start + 90])})" for start in range(0, len(texts), 90)]
    return texts[0] if texts else "''"


def hash_key(engine: Engine, columns: Types) -> str:
    absent = sql.all_of(f"{sql.quote(name)} IS NULL" for name in columns)
    return f"CASE WHEN {absent} THEN '{GHOST}' ELSE md5({joined(engine, columns)}) END"


def hashdiff(engine: Engine, columns: Types) -> str:
    """Trailing NULLs are dropped, so that a new column changes no hash."""
    text = joined(engine, columns)
    if not columns:
        return f"md5({text})"
    trailing = engine.string(r"(^|\|\|)\^\^(\|\|\^\^)*$")
    last = sql.quote(list(columns)[-1])
    return f"md5(CASE WHEN {last} IS NULL THEN regexp_replace({text}, {trailing}, '') ELSE {text} END)"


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
