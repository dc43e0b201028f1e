"""A Spark session of one warehouse's own, in this process's context or through Spark Connect."""

import datetime as dt
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, cast

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from starvault.engines.base import Options, Row
from starvault.engines.spark import context
from starvault.errors import EngineError

# What statements mean depends on these, so a model's `conf` cannot change them.
MEANING = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
}
# Until a session meets a table of some size, planning, compiling and scheduling cost more than the rows do.
FOR_FEW_ROWS = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.maxSinglePartitionBytes": str(2**63 - 1),
    "spark.sql.shuffle.partitions": "1",
}
# No rows go through pandas, and the deprecated setting is only held at its default.
HARMLESS = "PySpark does not yet fully support pandas|The SQL config 'spark.sql.parser.escapedStringLiterals'"


@contextmanager
def reported() -> Iterator[None]:
    """Raise Spark's and the file system's failures as `EngineError`s, without plans and stack traces."""
    warnings.filterwarnings("ignore", HARMLESS)
    try:
        yield
    except (PySparkException, Py4JError, OSError) as error:
        message = re.split(r"\n\s*at |\n+JVM stacktrace|\n+== |;\n", str(error).strip())[0]
        raise EngineError(message) from None


class Session:
    def __init__(self, options: Options) -> None:
        self.remote = os.environ.get("SPARK_REMOTE") or options.spark.remote
        self._conf = {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in options.spark.conf.items()
        }
        self._master = self._conf.pop("spark.master", options.spark.master)
        self._usual: dict[str, str] = {}

    @cached_property
    def spark(self) -> SparkSession:
        """Started on first use: a command that needs no rows needs no JVM."""
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True
        with reported():
            spark = _connect(self.remote) if self.remote else context.session(self._master, self._conf)
            for key, value in self._conf.items():
                with suppress(PySparkException):  # a setting of the context cannot be made in a session
                    spark.conf.set(key, value)
            self._usual = {key: spark.conf.get(key) or "" for key in FOR_FEW_ROWS}
            for key, value in (FOR_FEW_ROWS | MEANING).items():
                spark.conf.set(key, value)
        return spark

    def scale_up(self) -> None:
        """From now on, plan for many rows."""
        with reported():
            spark, usual, self._usual = self.spark, self._usual, {}
            for key, value in usual.items():
                spark.conf.set(key, value)

    @property
    def partitions(self) -> int:
        with reported():
            return int(self.spark.conf.get("spark.sql.shuffle.partitions") or 1)

    @property
    def is_local(self) -> bool:
        return not self.remote and context.is_local(self._master or "local")

    def run(self, command: str) -> None:
        with reported():
            self.spark.sql(command)

    def rows(self, select: str) -> list[Row]:
        with reported():
            return [tuple(row) for row in self.spark.sql(select).collect()]

    def stream(self, select: str) -> tuple[list[str], Iterator[Row]]:
        """A query's columns, and its rows a partition at a time. A time with a zone comes as UTC."""
        with reported():
            frame = self.spark.sql(select)
            zoned = {number for number, (_, kind) in enumerate(frame.dtypes) if kind == "timestamp"}

        def rows() -> Iterator[Row]:
            with reported():
                for row in frame.toLocalIterator():
                    yield tuple(_utc(cell) if number in zoned else cell for number, cell in enumerate(row))

        return frame.columns, rows()

    def close(self) -> None:
        if self.remote and "spark" in vars(self):
            with suppress(PySparkException):
                self.spark.stop()


def _utc(time: dt.datetime | None) -> dt.datetime | None:
    return time and time.astimezone(dt.UTC).replace(tzinfo=None)


def _connect(address: str) -> SparkSession:
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    spark: Any = ConnectSession(address)
    spark.client.set_retry_policies([DefaultPolicy(max_retries=4)])  # the default tries for ten minutes
    try:
        _ = spark.version
    except PySparkException:
        spark.client.close()
        raise EngineError(f"No Spark Connect server answers at {address}. Check `remote` and SPARK_REMOTE.") from None
    return cast(SparkSession, spark)
