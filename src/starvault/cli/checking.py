"""Checks for other tools' jobs."""

from typing import TYPE_CHECKING, Any

import click

from starvault.cli import output
from starvault.cli.app import app, json_option, on_warehouse, options
from starvault.cli.loading import fail_on_warning

if TYPE_CHECKING:
    from starvault.warehouse import Warehouse

NEGATIVE_VALUES = {"ignore_unknown_options": True}
named = options(click.argument("job"), click.argument("label"), click.argument("value"), json_option)


@app.group()
def check() -> None:
    """Hold another tool's source against its target, in audit.checks."""


@check.command(context_settings=NEGATIVE_VALUES)
@named
@on_warehouse
def begin(warehouse: "Warehouse", as_json: bool, **asked: Any) -> None:
    """Note the source's VALUE before the job."""
    warehouse.check_begin(**asked)
    output.say(output.as_json({"status": "begun"}) if as_json else f"Check {asked['label']} has begun.")


@check.command(context_settings=NEGATIVE_VALUES)
@named
@click.option("--error", metavar="SHARE", help="The difference above which the check fails; -1 ignores it.")
@click.option("--warn", metavar="SHARE", help="The difference above which it warns; -1 ignores it.")
@fail_on_warning
@on_warehouse
def end(warehouse: "Warehouse", as_json: bool, fail_on_warning: bool, **asked: Any) -> int:
    """Hold the target's VALUE against it, after the job."""
    warned = warehouse.check_end(**asked) == 2
    text = (
        f"Warning: check {asked['label']} differs by more than {asked['warn']}."
        if warned
        else f"Check {asked['label']} holds."
    )
    output.say(output.as_json({"status": "warning" if warned else "ok"}) if as_json else text)
    return 3 if warned and fail_on_warning else 0
