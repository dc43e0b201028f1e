"""Tables, reports and progress, for people and as JSON."""

import datetime as dt
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from starvault.errors import StarvaultError

if TYPE_CHECKING:
    from starvault.audit.report import Report

LISTED_FILES = 12
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
CONTROL_IN_CSV = re.compile(rf"(?![\t\n]|\r\n){CONTROL.pattern}")
QUOTED_IN_CSV = re.compile(r'[",;\t\r\n]')  # some spreadsheets also split at ; and tabs


def progress(table: str) -> None:
    """One line on a terminal, which each step overwrites."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{table and click.style(f'{table} …', dim=True)}", err=True, nl=False)


def say(text: str, colour: str | None = None, *, err: bool = False) -> None:
    progress("")
    click.secho("\n".join(map(printable, text.split("\n"))), fg=colour, err=err)


def warn(warning: object, *, err: bool = False) -> None:
    say(f"Warning: {warning}", "yellow", err=err)


def printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def as_json(value: object) -> str:
    import msgspec

    text = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(value).decode()
    return CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value:f}"
        case dt.datetime():
            return value.isoformat(" ")
    return str(value)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, counts: bool = False) -> None:
    """Numbers stand to the right. `counts` get thousands separators."""
    listed = list(rows)
    numeric = [any(type(row[place]) in (int, float, Decimal) for row in listed) for place in range(len(columns))]
    texts = [
        [f"{value:,}" if counts and type(value) is int else printable(cell(value)) for value in row]
        for row in (columns, *listed)
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    texts.insert(1, ["-" * width for width in widths])
    justify = [str.rjust if is_number else str.ljust for is_number in numeric]
    padded = ([pad(text, width) for pad, text, width in zip(justify, row, widths, strict=True)] for row in texts)
    say("\n".join("  ".join(row).rstrip() for row in padded))


def csv(columns: Sequence[str], rows: Iterable[Sequence[object]], *, verbatim: bool) -> None:
    """Unless `verbatim`, no text can run as a formula in a spreadsheet, or steer a terminal."""
    from starvault.docs import FORMULA

    formula = re.compile(FORMULA, re.ASCII)

    def field(value: object) -> str:
        text = cell(value)
        if isinstance(value, str) and not verbatim:
            text = CONTROL_IN_CSV.sub(lambda match: printable(match[0]), f"'{text}" if formula.match(text) else text)
        return '"' + text.replace('"', '""') + '"' if value == "" or QUOTED_IN_CSV.search(text) else text

    sys.stdout.flush()
    for row in chain([columns], rows):  # as bytes, or Windows would change the line breaks within text
        sys.stdout.buffer.write(f"{','.join(map(field, row))}\n".encode())
    sys.stdout.buffer.flush()


def records(rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table(columns, ([row.get(name) for name in columns] for row in rows))
        say("")


def failure(error: StarvaultError, json: bool) -> None:
    if json:
        click.echo(as_json({"status": "failed", "error": str(error), "exit_status": error.exit_status}))
    say(f"Error: {error}", "red", err=True)


def report(run: "Report", json: bool, *, fail_on_warning: bool = False) -> int:
    """Show a run, and give the exit status."""
    if json:
        click.echo(as_json(run))
    else:
        _for_people(run)
    return 1 if run.refused else 3 if fail_on_warning and run.warnings else 0


def _for_people(run: "Report") -> None:
    for change in run.model_changes:
        say(f"model      {change}")
    shown: Counter[str] = Counter()
    for file in run.files:
        shown[file.outcome] += 1
        if shown[file.outcome] <= LISTED_FILES or file.outcome == "refused" or run.command == "plan":
            outcome = "new" if run.command == "plan" and file.outcome == "loaded" else file.outcome
            reason = f": {file.reason}" if file.reason else ""
            say(f"{outcome:10} {file.file_name}{reason}", "red" if outcome == "refused" else None)
    for outcome, count in shown.items():
        if count > LISTED_FILES and outcome != "refused" and run.command != "plan":
            say(f"{outcome:10} and {count - LISTED_FILES:,} more")
    if steps := [step for step in run.steps if (step.written or step.read) and not step.table.startswith("audit.")]:
        counts = [
            (step.table, step.inserted, step.updated, step.deleted, step.rejected, Decimal(f"{step.seconds:.2f}"))
            for step in steps
        ]
        say("")
        table(("table", "inserted", "updated", "deleted", "rejected", "seconds"), counts, counts=True)
        say("")
    for name, rows in run.rows.items():
        if not name.startswith("audit."):
            say(name)
            records(rows)
    for note in run.notes:
        say(f"Note: {note}")
    for warning in run.warnings:
        warn(warning)
    if run.command == "plan":
        say("This is a plan: nothing was changed.")
    elif steps or run.model_changes:
        say(f"Run {run.run_id} is published, in {run.seconds:.2f} s.", "green")
    else:
        say("Nothing changed.", "green")
