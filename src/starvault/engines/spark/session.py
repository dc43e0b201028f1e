"""A Spark session of one warehouse's own: through Spark Connect, or in this process's one context."""

import atexit
import logging
import os
import re
import sys
import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from starvault.engines.base import Options, Result, Row, without_zones
from starvault.engines.spark import jars
from starvault.engines.spark.dialect import without_globs
from starvault.engines.spark.store import CATALOG, Store
from starvault.engines.sql_log import LogEntry, active_log
from starvault.engines.temporary import TemporaryFolder
from starvault.errors import EngineError

# What statements mean depends on these, so a model's `conf` cannot change them.
FIXED_SETTINGS = {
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
MARK = "starvault "  # how the `userMetadata` of our Delta commits starts
# No rows go through pandas, and the deprecated setting is only held at its default.
IGNORED_WARNINGS = "PySpark does not yet fully support pandas|The SQL config 'spark.sql.parser.escapedStringLiterals'"


@contextmanager
def as_engine_errors(store: Store | None = None) -> Iterator[None]:
    """Raise Spark's and the file system's failures as `EngineError`s, without plans and stack traces."""
    warnings.filterwarnings("ignore", IGNORED_WARNINGS)
    try:
        yield
    except (PySparkException, Py4JError, OSError) as error:
        message = re.split(r"\n\s*at |\n+JVM stacktrace|\n+== |;\n", str(error).strip())[0]
        if isinstance(error, Py4JError) and (causes := re.findall(r"\nCaused by: (.*)", str(error))):
            message += f"\n{causes[-1]}"
        raise EngineError(store.without_secrets(message) if store else message) from None


def remote_of(options: Options) -> str | None:
    return os.environ.get("SPARK_REMOTE") or options.spark.remote


def conf_of(options: Options) -> dict[str, str]:
    conf = options.spark.conf
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in conf.items()}


class WarehouseSession:
    def __init__(self, options: Options, store: Store) -> None:
        self.remote, self._conf, self._store = remote_of(options), conf_of(options), store
        self.mark = MARK + uuid.uuid4().hex
        self._needs = Needs(store.is_s3, options.folder if options.spark.catalog else None)
        self._master = self._conf.pop("spark.master", options.spark.master)
        self._for_many_rows: dict[str, str] = {}
        self._log = active_log()

    @cached_property
    def spark(self) -> SparkSession:
        """Started on first use: a command that needs no rows needs no JVM."""
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True
        with as_engine_errors():
            spark = _connect(self.remote) if self.remote else new_session(self._master, self._conf, self._needs)
            for key, value in self._conf.items():
                with suppress(PySparkException):  # a setting of the context cannot be made in a session
                    spark.conf.set(key, value)
            self._for_many_rows = {key: spark.conf.get(key) or "" for key in FOR_FEW_ROWS}
            marked = {"spark.databricks.delta.commitInfo.userMetadata": self.mark}
            for key, value in (FOR_FEW_ROWS | FIXED_SETTINGS | marked | self._store.spark_settings()).items():
                spark.conf.set(key, value)
        if self._store.is_s3:
            self._reach_bucket(spark)
        return spark

    def _reach_bucket(self, spark: SparkSession) -> None:
        """Hadoop keeps its first connection to a bucket for all later use, so that one must have these settings."""
        try:
            with as_engine_errors(self._store):
                _ = spark.read.format("binaryFile").load(without_globs(self._store.location(CATALOG))).schema
        except EngineError as error:
            raise EngineError(
                f"Spark cannot read {self._store.url}, though this command can: {error}\nA Spark that starvault did not"
                " start for this warehouse needs the jars of hadoop-aws, and access to the same bucket."
            ) from None

    def scale_up(self) -> None:
        """From now on, plan for many rows."""
        with as_engine_errors():
            spark, settings, self._for_many_rows = self.spark, self._for_many_rows, {}
            for key, value in settings.items():
                spark.conf.set(key, value)

    @property
    def partitions(self) -> int:
        with as_engine_errors():
            return int(self.spark.conf.get("spark.sql.shuffle.partitions") or 1)

    @property
    def is_local(self) -> bool:
        if self.remote:
            return False
        from pyspark import SparkContext

        running = SparkContext._active_spark_context
        return _is_local(self._master or (str(running.master) if running else "local"))

    @contextmanager
    def running(self, statement: str) -> Iterator[tuple[DataFrame, LogEntry]]:
        """Around all use of a statement: gives its frame, and its entry in the SQL log."""
        spark = self.spark
        with self._log.recording("Spark", statement) as entry, as_engine_errors(self._store):
            yield spark.sql(statement), entry

    def run(self, command: str) -> None:
        with self.running(command):
            pass  # Spark runs a command at once, and of a query checks only the names and types

    def rows(self, select: str) -> list[Row]:
        with self.running(select) as (frame, entry):
            rows = [tuple(row) for row in frame.collect()]
            entry.rows = len(rows)
            return rows

    def stream(self, select: str) -> Result:
        """A query's rows, a partition at a time. A time with a zone comes as UTC."""

        def columns_then_rows() -> Iterator[Any]:
            with self.running(select) as (frame, entry):
                zoned = {number for number, (_, kind) in enumerate(frame.dtypes) if kind == "timestamp"}
                yield frame.columns
                entry.rows = 0
                for row in frame.toLocalIterator():
                    entry.rows += 1
                    cells = (cell.astimezone() if cell and n in zoned else cell for n, cell in enumerate(row))
                    yield without_zones(tuple(cells))

        rows = columns_then_rows()
        return Result(next(rows), rows)

    def close(self) -> None:
        if self.remote and "spark" in vars(self):
            with suppress(PySparkException):
                self.spark.stop()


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


# The one JVM and Spark context of this process

DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
LOOPBACK = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}

STORE_SECRET = re.compile(r"fs\..*(secret|password|token|\.key$)")

_starting = threading.Lock()


class Needs(NamedTuple):
    """What a warehouse asks of the context that is started for it."""

    s3: bool = False
    metastore_home: Path | None = None  # with `spark.catalog`: where Spark keeps a metastore if none is configured


PLAIN = Needs()


def _is_local(master: str) -> bool:
    return master.partition("[")[0] == "local"


def context_settings(master: str, conf: dict[str, str], home: Path, needs: Needs = PLAIN) -> dict[str, str]:
    """What a context starts with. `home` takes the files that Spark would leave in the working folder."""
    settings = DELTA | QUIET | {"spark.master": master, "spark.app.name": "starvault"}
    if needs.metastore_home:
        settings["spark.sql.catalogImplementation"] = "hive"
    else:
        warehouse = (home / "warehouse").as_uri()
        settings |= {"spark.sql.warehouse.dir": warehouse, "spark.sql.catalogImplementation": "in-memory"}
    if _is_local(master):
        cores = str(max(2, os.cpu_count() or 2))
        settings |= LOOPBACK | {
            "spark.local.dir": str(home),
            "spark.driver.memory": "4g",
            "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
            "spark.sql.shuffle.partitions": cores,
            "spark.databricks.delta.snapshotPartitions": "1",
            "spark.sql.codegen.cache.maxEntries": "4000",
            "spark.sql.artifact.isolation.enabled": "false",
            "spark.locality.wait": "0",
        }
    return settings | jars.with_jars(conf, s3=needs.s3, is_local=_is_local(master))


def new_session(master: str | None, conf: dict[str, str], needs: Needs = PLAIN) -> SparkSession:
    """A new session in the context that runs in this process, which is started if need be."""
    from pyspark import SparkContext

    with _starting:
        context = SparkContext._active_spark_context or _start(master or "local[*]", conf, needs)
        if master and master != context.master:
            raise EngineError(f"This process already runs Spark on {context.master}, and cannot use {master} as well.")
        return SparkSession(context).newSession()


def _start(master: str, conf: dict[str, str], needs: Needs) -> Any:
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    folder = TemporaryFolder()
    atexit.register(lambda: folder.close())  # which keeps the folder until then
    home = folder.path
    settings = list(context_settings(master, conf, home, needs).items())
    # The launcher's settings stand on Java's command line, which every user of the machine can read.
    public = [(key, value) for key, value in settings if not STORE_SECRET.search(key)]
    launched = SparkConf(loadDefaults=False).setAll(public)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if _is_local(master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    gateway = SparkContext._gateway
    with (home / "log").open("w+") as log:
        try:
            gateway = gateway or launch_gateway(launched, {"stdout": log, "stderr": log})  # type: ignore[no-untyped-call]
        except PySparkRuntimeError:
            log.seek(0)
            lines = [line.strip() for line in log if line.strip() and not line.startswith("\tat ")]
            raise EngineError(
                "Spark did not start. It needs Java 17 or later and, the first time, a Maven repository that holds"
                f" Delta Lake's jars. It said: {' '.join(lines[-3:])}"
            ) from None
    SparkContext._ensure_initialized(gateway=gateway)
    if needs.metastore_home:
        gateway.jvm.System.setProperty("derby.system.home", str(needs.metastore_home))
    # The launcher has already resolved the jars, and left their paths in the defaults.
    return SparkContext(conf=SparkConf().setAll([pair for pair in settings if "spark.jars" not in pair[0]]))
