"""`sql`: the SELECT that defines a table, as people read it."""

from contextlib import suppress
from typing import cast

from starvault.audit.checks import now
from starvault.audit.report import Report
from starvault.audit.state import State
from starvault.commands.migration import Migration
from starvault.commands.project import Project
from starvault.engines import Engine
from starvault.errors import ModelError, NoWarehouse, suggestion
from starvault.runner import Model, Node, Run
from starvault.sql.query import formatted, render


def table_sql(project: Project, name: str) -> str:
    """A table goes by its label, such as mart.dim_customer, or without its schema."""
    model = None
    with suppress(NoWarehouse), project.open(write=False) as engine:  # history may have columns of earlier models
        model = Migration(project, state).model if (state := State(engine)).exists else None
    model = model or project.model({})
    known = list(model.owners())
    schema, _, table = name.partition(".")
    spellings = (name, f"{project.schemas.in_model(schema)}.{table}")
    labels = [label for label in known if label in spellings or name == label.partition(".")[2]]
    if len(labels) > 1:
        raise ModelError(f"Several tables are named `{name}`. Write {' or '.join(labels)}.")
    if not labels:
        raise ModelError(f"The model has no table `{name}`. {suggestion(name, known)}")
    return _sql_of(project, model, labels[0])


def every_table_sql(project: Project, model: Model) -> dict[str, str]:
    """By label. A table whose expressions the engine cannot take is left out: `load` says why."""
    queries = {}
    for label in model.owners():
        with suppress(ModelError):
            queries[label] = _sql_of(project, model, label)
    return queries


def _sql_of(project: Project, model: Model, label: str) -> str:
    # A run that only explains sends no statement, so a dialect can stand in for its engine.
    run = Run(cast(Engine, project.dialect), model, Report(command="sql", run_id=0, started_at=now()), {}, print)
    nodes = {label.lower(): node for label, node in model.owners().items()}

    def definition(node: Node) -> str:
        with node.blamed():
            return render(run.definition_of(node)).strip()

    def view_query(label: str) -> str | None:
        return definition(node) if (node := nodes.get(label.lower())) and node.is_view else None

    node = nodes[label.lower()]
    select = run.engine.for_console(definition(node), view_query)
    if not node.table.columns:  # a view's query stays as its author laid it out
        return select
    return formatted(select, backslash_escapes=run.engine.backslash_escapes)
