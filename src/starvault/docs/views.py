"""The mart as its readers see it. A view's columns are found on no rows, so that needs no warehouse."""

from collections.abc import Sequence

from starvault.errors import ModelError, suggestion
from starvault.model.types import Types


def shown(columns: Types) -> Types:
    """Without the columns that starvault keeps for itself."""
    return {name: kind for name, kind in columns.items() if not name.startswith("_")}


def chosen(names: Sequence[str], known: list[str]) -> list[str]:
    wanted = [name.removeprefix("mart.") for name in names]
    for name in wanted:
        if name not in known:
            hint = suggestion(name, known) or "Add a dimension or a fact to the model."
            raise ModelError(f"The mart has no table `{name}`. {hint}")
    return list(dict.fromkeys(wanted)) or known
