"""Commands that change the warehouse."""

import signal
import threading
from typing import TYPE_CHECKING, Any

import click

from starvault.cli import output
from starvault.cli.app import app, guarded, json_option, on_warehouse, options
from starvault.errors import StarvaultError

if TYPE_CHECKING:
    from starvault.warehouse import Warehouse

fail_on_warning = click.option("--fail-on-warning", is_flag=True, help="Exit with 3 after a warning.")
accepting = options(
    click.option("--as-of", metavar="TIME", help="The as-of of undated files, such as 2026-01-31T18:30."),
    click.option(
        "--replace", is_flag=True, help="Let a file correct the batch of its name, or a dump its first version."
    ),
    click.option("--allow-deletes", is_flag=True, help="Accept a dump that is empty or deletes many keys."),
    click.option("--allow-future", is_flag=True, help="Accept a file or a change that is dated in the future."),
    click.option("--tenant", metavar="VALUE", help="Extract this tenant's rows alone."),
    fail_on_warning,
    json_option,
)


@app.command()
@accepting
@click.option("--keep-going", is_flag=True, help="Move refused files to rejected/, load the rest, and exit with 1.")
@on_warehouse
def load(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, **asked: Any) -> int:
    """Load all that is waiting, as one transaction."""
    return output.report(warehouse.load(**asked), as_json, fail_on_warning=fail_on_warning)


@app.command()
@accepting
@click.option("--rows", is_flag=True, help="List the changed rows, marked I, U or D.")
@click.option("--limit", default=100, show_default=True, type=click.IntRange(1), help="Rows to list for each table.")
@on_warehouse
def plan(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, rows: bool, limit: int, **asked: Any) -> int:
    """Show what load or migrate would change, and change nothing."""
    return output.report(warehouse.plan(rows=limit if rows else 0, **asked), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.option("--settle", default=2.0, show_default=True, help="Seconds for which a file must stay the same.")
@click.option(
    "--every",
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    type=click.FloatRange(0),
    help="How often to extract database sources.",
)
@json_option
@on_warehouse
def watch(warehouse: "Warehouse", as_json: bool, **asked: Any) -> None:
    """Load files as they finish arriving, until SIGTERM or Ctrl-C."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())  # a handler must not take locks
    output.say("Watching for files.", err=True)
    for outcome in warehouse.watch(stop, **asked):
        if isinstance(outcome, StarvaultError):
            output.failure(outcome, as_json)
        else:
            output.report(outcome, as_json)


@app.command()
@click.argument("file")
@click.option("--as-of", metavar="TIME", help="Which one, if several deliveries have this name.")
@options(fail_on_warning, json_option)
@on_warehouse
def undo(warehouse: "Warehouse", file: str, as_of: str | None, as_json: bool, fail_on_warning: bool) -> int:
    """Withdraw a delivery, as if it had never come."""
    return output.report(warehouse.undo(file, as_of=as_of), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.option("--drop", multiple=True, metavar="SOURCE[.COLUMN]", help="Remove history that the model no longer names.")
@options(fail_on_warning, json_option)
@on_warehouse
def migrate(warehouse: "Warehouse", drop: tuple[str, ...], as_json: bool, fail_on_warning: bool) -> int:
    """Apply a changed model."""
    return output.report(warehouse.migrate(drop=drop), as_json, fail_on_warning=fail_on_warning)


@app.command()
@json_option
@on_warehouse
def rebuild(warehouse: "Warehouse", as_json: bool) -> int:
    """Derive the vault and the marts from history again."""
    return output.report(warehouse.rebuild(), as_json)


@app.command()
@options(fail_on_warning, json_option)
@on_warehouse
def restore(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool) -> int:
    """Bring a new or outdated warehouse up to the archive."""
    return output.report(warehouse.restore(), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.argument("source")
@click.argument("key", nargs=-1, required=True)
@options(fail_on_warning, json_option)
@on_warehouse
def erase(warehouse: "Warehouse", source: str, key: tuple[str, ...], as_json: bool, fail_on_warning: bool) -> int:
    """Blank a key's values for good. Give one KEY for each part of it."""
    return output.report(warehouse.erase(source, *key), as_json, fail_on_warning=fail_on_warning)


@app.command()
@click.argument("folder", default="starvault-demo", type=click.Path(file_okay=False))
@json_option
@guarded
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
