"""Values that one key alone has, and the search for them in a warehouse's bytes once that key is erased."""

import zlib
from pathlib import Path

import psycopg

from rules.oracle.timelines import names, pick

PERSONAL = {"name": ("Ana", "ana"), "city": ("Paris, TX",)}  # the other values stay shared among keys


def mark_of(source, key):
    return f"#{zlib.crc32(repr((source, *map(str, key))).encode()):08x}"


def marked(name, source, line):
    """The line with its key's mark in its personal values. It may have had another key's."""
    key = names(source.get("key"))
    has_key = key and None not in pick(line.cells, key) and line.lacking not in key
    mark, cells = mark_of(name, pick(line.cells, key)) if has_key else "", dict(line.cells)
    for column in (PERSONAL.keys() & cells.keys()) - {*key, *names(source.get("complete_for"))}:
        if (value := str(cells[column]).partition("#")[0]) in PERSONAL[column]:
            cells[column] = value + mark
    return line._replace(cells=cells)


def holders(address, folder, erased):
    """The files of the warehouse and of the archive that hold a value of these keys, in any letter case."""
    marks = [mark_of(source, key).encode() for source, key in erased]
    files = [*(folder / "archive").rglob("*"), *(Path(address).parent.iterdir() if is_file(address) else ())]
    contents = {file.name: file.read_bytes() for file in files if file.is_file()}
    contents |= relations(address) if address.startswith("postgresql") else {}
    return sorted(name for name, content in contents.items() if any(mark in content.lower() for mark in marks))


def is_file(address):
    return address.endswith(".duckdb")


def relations(address):
    with psycopg.connect(address, autocommit=True) as db:
        db.execute("CHECKPOINT")
        files = "SELECT relname, pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class"
        own = "oid >= 16384 OR relname = 'pg_statistic'"
        return dict(db.execute(f"{files} WHERE relkind IN ('r', 'i', 't') AND ({own})", binary=True))
