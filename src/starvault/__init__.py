"""A historical data warehouse from one model file."""

from typing import TYPE_CHECKING

from starvault.errors import Busy, CheckFailed, EngineError, ModelError, RefusedFile, StarvaultError, StarvaultWarning

if TYPE_CHECKING:
    from starvault.audit.report import Report
    from starvault.warehouse import Warehouse

__all__ = [
    "Busy",
    "CheckFailed",
    "EngineError",
    "ModelError",
    "RefusedFile",
    "Report",
    "StarvaultError",
    "StarvaultWarning",
    "Warehouse",
]


def __getattr__(name: str) -> object:
    """DuckDB is imported on first use, so that `--help` and shell completion answer at once."""
    if name in ("Report", "Warehouse"):
        from starvault import warehouse

        return getattr(warehouse, name)
    raise AttributeError(name)
