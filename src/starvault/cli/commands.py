"""The commands. Each passes its options to the `Warehouse` method of its name, and shows the result."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from starvault.cli import output
from starvault.cli.app import app, json_option, on_warehouse, options, reporting_errors
from starvault.errors import StarvaultError

if TYPE_CHECKING:
    from starvault.warehouse import Warehouse

# Commands that change the warehouse

fail_on_warning = click.option("--fail-on-warning", is_flag=True, help="Exit with 3 after a warning.")
reopen = click.option("--reopen", is_flag=True, help="Accept changes to a fact's rows before its `closed_before`.")
changing = options(reopen, fail_on_warning, json_option)
load_options = options(
    click.option("--as-of", metavar="TIME", help="The as-of of undated files, such as 2026-01-31T18:30."),
    click.option(
        "--replace", is_flag=True, help="Let a file correct the batch of its name, or a dump its first version."
    ),
    click.option("--allow-deletes", is_flag=True, help="Accept a dump that is empty or deletes many keys."),
    click.option("--allow-future", is_flag=True, help="Accept a file or a change that is dated in the future."),
    click.option("--tenant", metavar="VALUE", help="Extract this tenant's rows alone."),
    click.option("--select", multiple=True, metavar="SOURCE...", help="Load only these sources."),
    click.argument("further", nargs=-1, metavar=""),
    changing,
)


def _selection(arguments: dict[str, Any]) -> dict[str, Any]:
    """In `--select a b`, click gives the option only the first name."""
    further, select = arguments.pop("further"), arguments.pop("select")
    if further and not select:
        raise click.UsageError(f"Got an unexpected argument ({further[0]}). To load only some sources, use --select.")
    return arguments | {"select": (*select, *further) or None}


@app.command()
@load_options
@click.option("--keep-going", is_flag=True, help="Move refused files to rejected/, load the rest, and exit with 1.")
@on_warehouse
def load(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, **arguments: Any) -> int:
    """Load all that is waiting, as one transaction."""
    return output.report(warehouse.load(**_selection(arguments)), as_json, fail_on_warning=fail_on_warning)


@app.command()
@load_options
@click.option("--rows", is_flag=True, help="List the changed rows, marked I, U or D.")
@click.option("--limit", default=100, show_default=True, type=click.IntRange(1), help="Rows to list for each table.")
@on_warehouse
def plan(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, rows: bool, limit: int, **arguments: Any) -> int:
    """Show what load or migrate would change, and change nothing."""
    report = warehouse.plan(rows=limit if rows else 0, **_selection(arguments))
    return output.report(report, as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.option("--settle", default=2.0, show_default=True, help="Seconds for which a file must stay the same.")
@click.option("--every", default=60.0, show_default=True, type=click.FloatRange(0), help="Seconds between extractions.")
@json_option
@on_warehouse
def watch(warehouse: "Warehouse", as_json: bool, **arguments: Any) -> None:
    """Load files as they finish arriving, until SIGTERM or Ctrl-C."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())  # a handler must not take locks
    output.say("Watching for files.", err=True)
    for outcome in warehouse.watch(stop, **arguments):
        if isinstance(outcome, StarvaultError):
            output.failure(outcome, as_json)
        else:
            output.report(outcome, as_json)


@app.command()
@click.argument("file")
@click.option("--as-of", metavar="TIME", help="Which one, if several deliveries have this name.")
@changing
@on_warehouse
def undo(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, **arguments: Any) -> int:
    """Withdraw a delivery, as if it had never come."""
    return output.report(warehouse.undo(**arguments), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.option("--drop", multiple=True, metavar="SOURCE[.COLUMN]", help="Remove history that the model no longer names.")
@changing
@on_warehouse
def migrate(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, **arguments: Any) -> int:
    """Apply a changed model."""
    return output.report(warehouse.migrate(**arguments), as_json, fail_on_warning=fail_on_warning)


@app.command()
@changing
@on_warehouse
def rebuild(warehouse: "Warehouse", reopen: bool, as_json: bool, fail_on_warning: bool) -> int:
    """Derive the vault and the marts from history again."""
    return output.report(warehouse.rebuild(reopen=reopen), as_json, fail_on_warning=fail_on_warning)


@app.command()
@changing
@on_warehouse
def restore(warehouse: "Warehouse", reopen: bool, as_json: bool, fail_on_warning: bool) -> int:
    """Bring a new or outdated warehouse up to the archive."""
    return output.report(warehouse.restore(reopen=reopen), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.argument("source")
@click.argument("key", nargs=-1, required=True)
@changing
@on_warehouse
def erase(
    warehouse: "Warehouse", source: str, key: tuple[str, ...], reopen: bool, as_json: bool, fail_on_warning: bool
) -> int:
    """Blank a key's values for good. Give one KEY for each part of it."""
    return output.report(warehouse.erase(source, *key, reopen=reopen), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.argument("folder", default="starvault-demo", type=click.Path(file_okay=False))
@json_option
@reporting_errors
def demo(folder: str, as_json: bool) -> None:
    """Build and load a small bank in FOLDER, and show what happened."""
    from starvault.demo import demo

    scenes = demo(folder)
    if as_json:
        click.echo(output.as_json(list(scenes)))
        return
    for scene in scenes:
        output.say(f"\n{scene.title}\n", "cyan")
        if scene.report:
            output.report(scene.report, json=False)
        output.records(scene.rows)
    output.say(f'Look around:\n  cd {folder}\n  starvault query "SELECT * FROM mart.dim_customer"\n  starvault docs')


# Commands that only read

as_reported = click.option(
    "--as-reported", metavar="WHEN", help="Read the mart as a run published it: its number, a tag or a time."
)


@app.command()
@click.argument("sql")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--verbatim", is_flag=True, help="In CSV, leave formulas and control characters in text as they are.")
@as_reported
@on_warehouse
def query(warehouse: "Warehouse", sql: str, form: str, as_json: bool, verbatim: bool, as_reported: str | None) -> None:
    """Run a SELECT. It never writes."""
    with warehouse.stream(sql, as_reported=as_reported) as result:
        if as_json or form == "json":
            separator = "["
            for row in result.records():
                sys.stdout.write(f"{separator}\n{output.as_json(row)}")
                separator = ","
            sys.stdout.write("[]\n" if separator == "[" else "\n]\n")
        elif form == "csv":
            output.csv(result.columns, result.rows, verbatim=verbatim)
        else:
            output.table(result.columns, result.rows)


@app.command()
@click.argument("table")
@json_option
@on_warehouse
def sql(warehouse: "Warehouse", table: str, as_json: bool) -> None:
    """Print the SELECT that defines TABLE."""
    select = warehouse.sql(table)
    click.echo(output.as_json({"table": table, "sql": select}) if as_json else select)


@app.command()
@click.option("--runs", default=10, show_default=True, type=click.IntRange(0), help="How many recent runs to show.")
@json_option
@on_warehouse
def status(warehouse: "Warehouse", runs: int, as_json: bool) -> None:
    """Show recent runs and what is waiting."""
    status = warehouse.status(runs=runs)
    if as_json:
        click.echo(output.as_json(status))
        return
    output.records([run | {"message": (run["message"] or "").partition("\n")[0][:100]} for run in status.runs])
    output.records([{"tag": name, "run_id": run_id} for name, run_id in status.tags.items()])
    output.records(status.sources)
    headings = {"rows": "inferred rows"}
    output.records([{headings.get(name, name): value for name, value in row.items()} for row in status.inferred])
    for change in status.model_changes:
        output.say(f"model      {change}")
    output.say("\n".join(f"{file.outcome:10} {file.file_name}" for file in status.waiting) or "No file is waiting.")
    for warning in status.warnings:
        output.warn(warning)


@app.command()
@click.option("--archive", is_flag=True, help="Also read every archived file again, and compare history with it.")
@click.option("--source", is_flag=True, help="Also read every database source whole, and compare history with it.")
@json_option
@on_warehouse
def verify(warehouse: "Warehouse", as_json: bool, **arguments: Any) -> None:
    """Recompute every table from history, and check every invariant."""
    report = warehouse.verify(**arguments)
    for warning in () if as_json else report.warnings:
        output.warn(warning)
    output.say(output.as_json(report) if as_json else "Every table is what its history gives.")


@app.command()
@reporting_errors
def schema() -> None:
    """Print the model's JSON Schema, for editors."""
    import msgspec

    from starvault.model.settings import Settings

    click.echo(msgspec.json.format(msgspec.json.encode(msgspec.json.schema(Settings))))


# Checks for other tools' jobs

NEGATIVE_VALUES = {"ignore_unknown_options": True}
check_arguments = options(click.argument("job"), click.argument("label"), click.argument("value"), json_option)


@app.group()
def check() -> None:
    """Compare another tool's source with its target, in audit.checks."""


@check.command(context_settings=NEGATIVE_VALUES)
@check_arguments
@on_warehouse
def begin(warehouse: "Warehouse", as_json: bool, **arguments: Any) -> None:
    """Note the source's VALUE before the job."""
    warehouse.check_begin(**arguments)
    output.say(output.as_json({"status": "begun"}) if as_json else f"Check {arguments['label']} has begun.")


@check.command(context_settings=NEGATIVE_VALUES)
@check_arguments
@click.option("--error", metavar="SHARE", help="The difference above which the check fails; -1 ignores it.")
@click.option("--warn", metavar="SHARE", help="The difference above which it warns; -1 ignores it.")
@fail_on_warning
@on_warehouse
def end(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, **arguments: Any) -> int:
    """Compare the target's VALUE with it, after the job."""
    warned = warehouse.check_end(**arguments) == 2
    label, tolerance = arguments["label"], arguments["warn"]
    text = f"Warning: check {label} differs by more than {tolerance}." if warned else f"Check {label} holds."
    output.say(output.as_json({"status": "warning" if warned else "ok"}) if as_json else text)
    return 3 if warned and fail_on_warning else 0


# Commands that write a model, documentation or exports


def _shown_path(path: object) -> str:
    return os.path.relpath(path) if isinstance(path, Path) and path.is_relative_to(Path.cwd()) else str(path)


def _given_path(address: str | None, option: str) -> Path | None:
    from starvault.engines.addresses import local_path

    return None if address is None else local_path(address, option).absolute()


@app.command()
@click.argument("files", nargs=-1, type=click.Path())
@click.option("--database", metavar="URL", help="Draft from this database's tables, not from files.")
@click.option("--schema", metavar="NAME", help="The database's schema to draft from, if not the default one.")
@click.option("--model", "-m", type=click.Path(), help="The model file to write, or its folder.")
@json_option
@reporting_errors
def init(files: tuple[str, ...], database: str | None, schema: str | None, model: str | None, as_json: bool) -> None:
    """Draft a model from files or folders, or from a database."""
    from starvault.warehouse import Warehouse

    model = model or click.get_current_context().find_root().params["model"]
    target = _given_path(model, "--model") or "starvault.yml"
    draft = Warehouse.init(*files, database=database, schema=schema, model=target)
    if as_json:
        click.echo(output.as_json(draft))
        return
    output.say("Guessed:" + "".join(f"\n  {guess}" for guess in draft.guesses) + "\n")
    if draft.questions:
        output.say("Could not tell:" + "".join(f"\n  {question}" for question in draft.questions) + "\n", "yellow")
    for note in draft.notes:
        output.say(f"Note: {note}")
    if draft.copied:
        landing = _shown_path(draft.model_file.with_name("landing"))
        copied = f"{len(draft.copied):,} files" if draft.copied[1:] else draft.copied[0]
        explanation = "from where a load moves files to the archive. Yours stay as they are."
        output.say(f"Copied {copied} into {landing}, {explanation}")
    model_file = _shown_path(draft.model_file)
    option = f" --model {model_file}" if model else ""
    step = "Settle the lines marked CHECK" if draft.questions else "Look over its guesses"
    output.say(f"Wrote {model_file}. {step}, then run `starvault load{option}`.", "green")


@app.command()
@click.option(
    "--out", "folder", metavar="PATH", help="The folder or URL to write to.  [default: docs, beside the model]"
)
@click.option("--no-values", is_flag=True, help="Leave delivered values out: sample members, rejects and messages.")
@json_option
@on_warehouse
def docs(warehouse: "Warehouse", folder: str | None, no_values: bool, as_json: bool) -> None:
    """Write the mapping workbook and the HTML page."""
    written = warehouse.docs(folder, values=not no_values)
    page, workbook = _shown_path(written.page), _shown_path(written.workbook)
    output.say(output.as_json(written) if as_json else f"Wrote {page} and {workbook}.")


@app.command()
@click.argument("tables", nargs=-1)
@click.option("--format", type=click.Choice(["parquet", "csv", "dbt", "iceberg"]), default="parquet", show_default=True)
@click.option("--catalog", metavar="NAME", help="For Iceberg: one of PyIceberg's catalogs.")
@as_reported
@click.option(
    "--out", "folder", metavar="PATH", help="The folder or URL to write to.  [default: export, beside the model]"
)
@click.option("--verbatim", is_flag=True, help="In CSV, put no apostrophe before text that looks like a formula.")
@json_option
@on_warehouse
def export(warehouse: "Warehouse", folder: str | None, as_json: bool, **arguments: Any) -> None:
    """Write the mart, or some TABLES of it, as Parquet or CSV files, dbt sources or Iceberg tables."""
    written: list[Any] = warehouse.export(folder, **arguments)
    if as_json:
        click.echo(output.as_json(written))
    elif arguments["format"] == "iceberg":
        output.table(("copy", "change", "rows"), ((one.copy, one.change, one.rows) for one in written), counts=True)
    else:
        output.table(("file", "rows"), ((_shown_path(table.file), table.rows) for table in written), counts=True)
