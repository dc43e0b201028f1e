"""The audit schema."""

from starvault.audit.deliveries import DELIVERIES as DELIVERIES
from starvault.audit.deliveries import REPEATS as REPEATS
from starvault.model import Table

AMOUNT = "decimal(28,10)"


def _table(name: str, key: str, indexes: str = "", /, **columns: str) -> Table:
    return Table("audit", name, columns, tuple(key.split()), tuple((column,) for column in indexes.split()))


STATE = _table("warehouse", "name", name="text", value="text")
RUNS = _table(
    "runs",
    "run_id",
    run_id="integer",
    command="text",
    status="text",
    started_at="timestamp",
    finished_at="timestamp",
    message="text",
)
STEPS = _table(
    "steps",
    "run_id table_name",
    run_id="integer",
    table_name="text",
    rows_read="integer",
    rows_inserted="integer",
    rows_updated="integer",
    rows_deleted="integer",
    rows_rejected="integer",
    seconds="float",
)

REJECTS = _table(
    "rejects",
    "delivery_id line",
    run_id="integer",
    delivery_id="integer",
    source="text",
    file_name="text",
    line="integer",
    column_name="text",
    value="text",
    reason="text",
    business_key="text",
)
CHECKS = _table(
    "checks",
    "",
    run_id="integer",
    job="text",
    executed_at="timestamp",
    label="text",
    source_value=AMOUNT,
    target_value=AMOUNT,
    error_tolerance=AMOUNT,
    warning_tolerance=AMOUNT,
    status="text",
)
BEGUN = _table("begun_checks", "job label", job="text", label="text", source_value=AMOUNT, begun_at="timestamp")
INFERRED = _table(
    "inferred",
    "dimension surrogate_key",
    dimension="text",
    surrogate_key="integer",
    business_key="text",
    reason="text",
    valid_from="timestamp",
    valid_to="timestamp",
    created_run_id="integer",
    resolved_run_id="integer",
)
ERASURES = _table("erasures", "source key", source="text", key="text")
ALL = (STATE, RUNS, STEPS, DELIVERIES, REPEATS, REJECTS, CHECKS, BEGUN, INFERRED, ERASURES)
