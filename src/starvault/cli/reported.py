"""The commands that say what was reported, and why it has changed."""

from typing import TYPE_CHECKING, Any

import click

from starvault.cli import output
from starvault.cli.app import app, json_option, on_warehouse

if TYPE_CHECKING:
    from starvault.commands.diff import ChangedRow
    from starvault.warehouse import Warehouse


@app.command()
@click.argument("name")
@click.option("--run", type=click.IntRange(1), metavar="N", help="The run to name.  [default: the latest]")
@click.option("--remove", is_flag=True, help="Remove the tag.")
@json_option
@on_warehouse
def tag(warehouse: "Warehouse", name: str, run: int | None, remove: bool, as_json: bool) -> None:
    """Name a run, for --as-reported and diff."""
    run_id = warehouse.tag(name, run=run, remove=remove)
    text = f"{name} {'no longer' if remove else 'now'} names run {run_id}."
    output.say(output.as_json({"tag": name, "run_id": run_id}) if as_json else text)


@app.command()
@click.argument("start", metavar="FROM")
@click.argument("end", metavar="[TO]", required=False)
@click.option("--query", metavar="SQL", help="Show the rows of this query that differ.")
@click.option("--limit", "rows", default=10, show_default=True, type=click.IntRange(0), help="Rows of each table.")
@json_option
@on_warehouse
def diff(warehouse: "Warehouse", as_json: bool, **arguments: Any) -> None:
    """Show what changed between two runs, each a number, a tag or a time. TO is by default the latest."""
    result = warehouse.diff(**arguments)
    if as_json:
        click.echo(output.as_json(result))
        return
    output.say(f"From run {result.from_run} to run {result.to_run}\n", "cyan")
    output.records([run for run in result.runs if run["command"] != "load"])
    output.records(result.deliveries)
    if result.tables:
        counts = ((table.table, table.inserted, table.updated, table.deleted) for table in result.tables)
        output.table(("table", "inserted", "updated", "deleted"), counts, counts=True)
    for table in result.tables:
        for what, names in {"gained": table.new_columns, "lost": table.lost_columns}.items():
            if names:
                output.say(f"{table.table} has {what} {', '.join(names)}.")
    output.say("" if result.tables else "The mart's rows are the same.")
    for table in result.tables if not arguments["query"] else ():
        if table.rows or table.months:
            output.say(table.table, "cyan")
        output.records([_changed(row) for row in table.rows])
        if table.months:
            output.say("".join(f"{month.described()}\n" for month in table.months))
    if arguments["query"]:
        marked = [(sign, row) for sign, rows in (("-", result.removed), ("+", result.added)) for row in rows]
        output.say("The query's rows that differ" if marked else "The query's rows are the same.", "cyan")
        output.records([{"": sign} | row for sign, row in marked])
    for warning in result.warnings:
        output.warn(warning)


def _changed(row: "ChangedRow") -> dict[str, object]:
    if row.before is None or row.after is None:
        return {"": "I" if row.after else "D", **(row.after or row.before or {})}
    cells: dict[str, object] = {"": "U", **row.after}
    for name, old in row.before.items():
        if (new := row.after.get(name)) != old:
            cells[name] = " -> ".join(output.cell(value) or "NULL" for value in (old, new))
    return cells


@app.command()
@click.argument("table")
@click.argument("key", nargs=-1, required=True)
@json_option
@on_warehouse
def trace(warehouse: "Warehouse", table: str, key: tuple[str, ...], as_json: bool) -> None:
    """Show a member's or a fact's rows, and the files that caused them. Give one KEY for each part of it."""
    traced = warehouse.trace(table, *key)
    if as_json:
        click.echo(output.as_json(traced))
        return
    lines = []
    for row in traced:
        for number, cause in enumerate(row.causes or [None]):
            line = cause and (cause.line or (cause.row and f"row {cause.row}"))
            place = (cause.file, line, cause.run_id, cause.note) if cause else (None,) * 4
            lines.append([*(None if number else value for value in row.row.values()), *place])
    output.table([*traced[0].row, "file", "line", "run", "note"], lines)
