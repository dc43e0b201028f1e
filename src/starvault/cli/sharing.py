"""Commands that draft a model, and that hand the warehouse to other people and tools."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from starvault.cli import output
from starvault.cli.app import app, guarded, json_option, on_warehouse

if TYPE_CHECKING:
    from starvault.warehouse import Warehouse


def _near(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _local(address: str | None, option: str) -> Path | None:
    from starvault.engines.addresses import local_path

    return None if address is None else local_path(address, option).absolute()


@app.command()
@click.argument("files", nargs=-1, type=click.Path())
@click.option("--database", metavar="URL", help="Draft from this database's tables, not from files.")
@click.option("--model", "-m", type=click.Path(), help="The model file to write, or its folder.")
@json_option
@guarded
def init(files: tuple[str, ...], database: str | None, model: str | None, as_json: bool) -> None:
    """Draft a model from files or folders, or from a database."""
    from starvault.warehouse import Warehouse

    model = model or click.get_current_context().find_root().params["model"]
    draft = Warehouse.init(*files, database=database, model=_local(model, "--model") or "starvault.yml")
    if as_json:
        click.echo(output.as_json(draft))
        return
    output.say("Guessed:" + "".join(f"\n  {guess}" for guess in draft.guesses) + "\n")
    for note in draft.notes:
        output.say(f"Note: {note}")
    if draft.copied:
        landing = _near(draft.model_file.with_name("landing"))
        copied = f"{len(draft.copied):,} files" if draft.copied[1:] else draft.copied[0]
        output.say(
            f"Copied {copied} into {landing}, from where a load moves files to the archive. Yours stay as they are."
        )
    option = f" --model {_near(draft.model_file)}" if model else ""
    output.say(f"Wrote {_near(draft.model_file)}. Look over its guesses, then run `starvault load{option}`.", "green")


@app.command()
@click.option("--out", "folder", type=click.Path(), help="The folder to write to.  [default: docs, beside the model]")
@click.option("--no-values", is_flag=True, help="Leave delivered values out: sample members, rejects and messages.")
@json_option
@on_warehouse
def docs(warehouse: "Warehouse", folder: str | None, no_values: bool, as_json: bool) -> None:
    """Write the mapping workbook and the HTML page."""
    written = warehouse.docs(_local(folder, "--out"), values=not no_values)
    output.say(output.as_json(written) if as_json else f"Wrote {_near(written.page)} and {_near(written.workbook)}.")


@app.command()
@click.argument("tables", nargs=-1)
@click.option("--format", type=click.Choice(["parquet", "csv", "dbt"]), default="parquet", show_default=True)
@click.option("--out", "folder", type=click.Path(), help="The folder to write to.  [default: export, beside the model]")
@click.option("--verbatim", is_flag=True, help="In CSV, put no apostrophe before text that looks like a formula.")
@json_option
@on_warehouse
def export(warehouse: "Warehouse", folder: str | None, as_json: bool, **options: Any) -> None:
    """Write the mart, or some TABLES of it, as Parquet or CSV files or as dbt sources."""
    written = warehouse.export(_local(folder, "--out"), **options)
    if as_json:
        click.echo(output.as_json(written))
    else:
        output.table(("file", "rows"), ((_near(one.file), one.rows) for one in written), counts=True)
