"""The model's checks, and those that other tools' jobs begin and end."""

from decimal import Decimal

from starvault.audit import checks
from starvault.audit.checks import Check
from starvault.audit.report import Report
from starvault.audit.state import State
from starvault.audit.tables import BEGUN
from starvault.commands import hooks
from starvault.commands.project import Project
from starvault.errors import CheckFailed, ModelError, StarvaultError
from starvault.model import YamlPath, settings
from starvault.runner import Run


def run_declared(run: Run, project: Project) -> None:
    """Run them all, so that each is recorded, before any stops the load."""
    runnable = _runnable(run, project)
    for label, declared in run.model.settings.checks.items():
        place = run.model.place / "checks" / label
        if label not in runnable:
            said, why = (run.report.warnings, "refused") if run.report.refused else (run.report.notes, "not selected")
            said.append(f"The check {label} was not run, as it reads a source that was {why}.")
            continue
        with run.step("checks"):
            source = _value(run, project, declared.source, place / "source")
            target = _value(run, project, declared.target, place / "target")
        check = checks.judge(run.report.command, label, source, target, declared.error, declared.warn)
        run.report.checks.append(check)
        run.report.warnings += [str(check)] if check.status == "warning" else []
    if any(map(_remote_sides, runnable.values())):
        project.connections.release()
    if failed := [str(check) for check in run.report.checks if check.status == "error"]:
        raise CheckFailed(" ".join([*failed, "Nothing was published. Correct the files, or the check's `error`."]))


def _remote_sides(check: settings.Check) -> dict[str, settings.Remote]:
    sides = {"source": check.source, "target": check.target}
    return {side: query for side, query in sides.items() if isinstance(query, settings.Remote)}


def _runnable(run: Run, project: Project) -> dict[str, settings.Check]:
    return {
        label: check
        for label, check in run.model.settings.checks.items()
        if not any(project.connections.reads_refused(query) for query in _remote_sides(check).values())
    }


def remote_queries(run: Run, project: Project, connection: str) -> list[tuple[settings.Remote, YamlPath]]:
    """What the checks will ask of a source database."""
    return [
        (query, run.model.place / "checks" / label / side)
        for label, check in _runnable(run, project).items()
        for side, query in _remote_sides(check).items()
        if query.connection == connection
    ]


def _value(run: Run, project: Project, query: str | settings.Remote, place: YamlPath) -> Decimal | None:
    with place.blamed():
        if isinstance(query, settings.Remote):
            rows = project.connections.answer(query)
        else:
            select = run.engine.statement(query.strip().rstrip(";"), run.model.tables())
            rows = run.engine.rows(f"SELECT * FROM ({select}\n) c LIMIT 2")
    try:
        if len(rows) > 1 or (rows and len(rows[0]) > 1):
            raise ValueError(rows)
        return checks.number(rows[0][0] if rows else None)
    except ValueError:
        raise place.error("the query must give one number. Select one sum or count.") from None


def _numbers(**values: object) -> list[Decimal | None]:
    numbers = []
    for name, value in values.items():
        try:
            numbers.append(number := checks.number(value))
            if number is not None and checks.storable(number) is None:
                raise ValueError(value)
        except ValueError:
            raise ModelError(f"The {name} `{value}` is not a number below 10^18. Write it as 1234.5.") from None
    return numbers


def begin(project: Project, job: str, label: str, value: object) -> None:
    row = (job, label, *map(checks.storable, _numbers(value=value)), checks.now())
    with project.open(write=True) as engine:
        state = State(engine)
        with engine.transaction():
            state.ensure()
            engine.delete(BEGUN, engine.values([row], BEGUN.columns), BEGUN.key)
            engine.insert(BEGUN, engine.values([row], BEGUN.columns))


def end(project: Project, job: str, label: str, value: object, error: object, warn: object) -> Check:
    target, *tolerances = _numbers(value=value, error=error, warn=warn)
    with project.open(write=True) as engine:
        named = f'"job" = {engine.literal(job)} AND "label" = {engine.literal(label)}'
        begun = engine.rows(f"SELECT source_value FROM {BEGUN} WHERE {named}") if State(engine).exists else []
        if not begun:
            raise StarvaultError(f"The check {label} of {job} has not begun. Run `starvault check begin` first.")
        check = checks.judge(job, label, begun[0][0], checks.storable(target), *tolerances)
        with engine.transaction():
            engine.delete(BEGUN, engine.values([(job, label)], dict.fromkeys(BEGUN.key, "text")), BEGUN.key)
            checks.record(engine, None, [check])
    report = Report(command="check", run_id=0, started_at=check.executed_at, checks=[check])
    if check.status == "error":
        hooks.tell(project, report, failure := CheckFailed(str(check)))
        raise failure
    if check.status == "warning":
        report.warnings.append(str(check))
        hooks.tell(project, report)
    return check
