"""`tag`: names a run, so that what it reported is easy to ask for, and is kept whatever `keep_reported` says."""

import re

from starvault.audit.state import State
from starvault.commands.project import Project
from starvault.errors import ModelError, StarvaultError, suggestion
from starvault.reported.mart import ReportedMart, as_time


def tag(project: Project, name: str, run: int | None, *, remove: bool) -> int:
    """Gives the run."""
    if not re.fullmatch(r"\w([\w ./-]*\w)?", name) or name.isdigit() or as_time(name) or len(name) > 100:
        raise ModelError(
            f"`{name}` cannot be a tag. Use up to 100 letters, digits, spaces and . / - _, and nothing that reads as"
            " a run's number or as a date."
        )
    with project.open(write=True) as engine, engine.transaction():
        mart = ReportedMart(engine)
        tags = mart.reported.tags
        if remove and name not in tags:
            raise StarvaultError(f"There is no tag `{name}`. {suggestion(name, tags)}".strip())
        run_id = tags.pop(name) if remove else mart.run_id(run)
        if not remove and tags.setdefault(name, run_id) != run_id:
            raise StarvaultError(
                f"`{name}` already names run {tags[name]}. Choose another name, or first run"
                f" `starvault tag --remove {name}`."
            )
        mart.reported.save(State(engine))
    return run_id
