"""Commands that only read."""

import sys
from typing import TYPE_CHECKING, Any

import click

from starvault.cli import output
from starvault.cli.app import app, json_option, on_warehouse

if TYPE_CHECKING:
    from starvault.warehouse import Warehouse


@app.command()
@click.argument("sql")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--verbatim", is_flag=True, help="In CSV, leave formulas and control characters in text as they are.")
@on_warehouse
def query(warehouse: "Warehouse", sql: str, form: str, as_json: bool, verbatim: bool) -> None:
    """Run a SELECT. It never writes."""
    with warehouse.stream(sql) as result:
        if as_json or form == "json":
            separator = "["
            for row in result.rows:
                sys.stdout.write(f"{separator}\n{output.as_json(dict(zip(result.names, row, strict=True)))}")
                separator = ","
            sys.stdout.write("[]\n" if separator == "[" else "\n]\n")
        elif form == "csv":
            output.csv(result.columns, result.rows, verbatim=verbatim)
        else:
            output.table(result.columns, result.rows)


@app.command()
@click.option("--runs", default=10, show_default=True, type=click.IntRange(0), help="How many recent runs to show.")
@json_option
@on_warehouse
def status(warehouse: "Warehouse", runs: int, as_json: bool) -> None:
    """Show recent runs and what is waiting."""
    found = warehouse.status(runs=runs)
    if as_json:
        click.echo(output.as_json(found))
        return
    output.records([run | {"message": (run["message"] or "").partition("\n")[0][:100]} for run in found.runs])
    output.records(found.sources)
    output.records(
        [
            {f"inferred {name}" if name == "rows" else name: value for name, value in row.items()}
            for row in found.inferred
        ]
    )
    for change in found.model_changes:
        output.say(f"model      {change}")
    output.say("\n".join(f"{file.outcome:10} {file.file_name}" for file in found.waiting) or "No file is waiting.")
    for warning in found.warnings:
        output.say(f"Warning: {warning}", "yellow")


@app.command()
@click.option("--archive", is_flag=True, help="Also read every archived file again, and compare history with it.")
@click.option("--source", is_flag=True, help="Also read every database source whole, and compare history with it.")
@json_option
@on_warehouse
def verify(warehouse: "Warehouse", as_json: bool, **asked: Any) -> None:
    """Recompute every table from history, and check every invariant."""
    report = warehouse.verify(**asked)
    output.say(output.as_json(report) if as_json else "Every table is what its history gives.")


@app.command()
def schema() -> None:
    """Print the model's JSON Schema, for editors."""
    import msgspec

    from starvault.model.settings import Settings

    click.echo(msgspec.json.format(msgspec.json.encode(msgspec.json.schema(Settings))))
