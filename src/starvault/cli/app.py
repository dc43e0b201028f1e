"""What all commands share: the options that find a warehouse, and how a failure ends."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import click

from starvault.cli import output
from starvault.errors import StarvaultError, StarvaultWarning

Command = Callable[..., int | None]

MODEL_OPTIONS = (
    click.option("--model", "-m", type=click.Path(), envvar="STARVAULT_MODEL", help="The model file or its folder."),
    click.option("--target", envvar="STARVAULT_TARGET", help="One of the model's `targets`, such as dev or prod."),
)
log_option = click.option("--log-sql", type=click.Path(), metavar="FILE", help="Append every SQL statement to FILE.")
json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="starvault")
@options(*MODEL_OPTIONS, log_option)
def app(**common: str | None) -> None:
    """Build a historical data warehouse from one model file."""


def _logging(file: str | None) -> AbstractContextManager[None]:
    if file is None:
        return nullcontext()
    from starvault.engines.sql_log import logging_to  # which imports DuckDB

    return logging_to(file)


@contextmanager
def _showing_warnings() -> Iterator[None]:
    """Those of a command whose output is rows, and so has no place for them."""
    with warnings.catch_warnings():
        other = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if category is StarvaultWarning:
                output.warn(message, err=True)
            else:
                other(message, category, *place, **more)

        warnings.showwarning = show
        warnings.simplefilter("always", StarvaultWarning)
        yield


def reporting_errors(function: Command) -> Command:
    """Run a command under `--log-sql`. End with its exit status, or with a failure's message and no traceback."""

    @log_option
    @functools.wraps(function)
    def run(log_sql: str | None, **arguments: Any) -> None:
        try:
            with (
                _logging(click.get_current_context().find_root().params["log_sql"] if log_sql is None else log_sql),
                _showing_warnings(),
            ):
                sys.exit(function(**arguments) or 0)
        except (click.ClickException, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("STARVAULT_TRACEBACK") and not isinstance(error, StarvaultError):
                raise
            unexpected = f"{type(error).__name__}: {error}. Set STARVAULT_TRACEBACK=1 to see where."
            failure = error if isinstance(error, StarvaultError) else StarvaultError(unexpected)
            output.failure(failure, arguments.get("as_json", False))
            sys.exit(failure.exit_status)
        finally:
            output.progress("")

    return run


def on_warehouse(function: Command) -> Any:
    """Give a command its `warehouse`. The options that find it may stand before the command's name or after it."""

    @functools.wraps(function)
    def run(model: str | None, target: str | None, **arguments: Any) -> int | None:
        from starvault.model.expressions import start_duckdb

        start_duckdb()  # while the rest is imported
        from starvault.warehouse import Warehouse

        context = click.get_current_context()
        outer, typed = context.find_root().params, click.core.ParameterSource.COMMANDLINE
        model = model if context.get_parameter_source("model") == typed else outer["model"]
        target = target if context.get_parameter_source("target") == typed else outer["target"]
        warehouse = Warehouse(model or "starvault.yml", target=target, progress=output.progress)
        return function(warehouse, **arguments)

    return options(*MODEL_OPTIONS)(reporting_errors(run))
