"""A Spark session of one warehouse's own: through Spark Connect, or in this process's one context."""

import atexit
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from starvault.engines.base import Options, Result, Row, without_zones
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
# No rows go through pandas, and the deprecated setting is only held at its default.
IGNORED_WARNINGS = "PySpark does not yet fully support pandas|The SQL config 'spark.sql.parser.escapedStringLiterals'"


@contextmanager
def as_engine_errors() -> Iterator[None]:
    """Raise Spark's and the file system's failures as `EngineError`s, without plans and stack traces."""
    warnings.filterwarnings("ignore", IGNORED_WARNINGS)
    try:
        yield
    except (PySparkException, Py4JError, OSError) as error:
        message = re.split(r"\n\s*at |\n+JVM stacktrace|\n+== |;\n", str(error).strip())[0]
        raise EngineError(message) from None


class WarehouseSession:
    def __init__(self, options: Options) -> None:
        self.remote = os.environ.get("SPARK_REMOTE") or options.spark.remote
        conf = options.spark.conf
        self._conf = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in conf.items()}
        self._master = self._conf.pop("spark.master", options.spark.master)
        self._for_many_rows: dict[str, str] = {}
        self._log = active_log()

    @cached_property
    def spark(self) -> SparkSession:
        """Started on first use: a command that needs no rows needs no JVM."""
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True
        with as_engine_errors():
            spark = _connect(self.remote) if self.remote else new_session(self._master, self._conf)
            for key, value in self._conf.items():
                with suppress(PySparkException):  # a setting of the context cannot be made in a session
                    spark.conf.set(key, value)
            self._for_many_rows = {key: spark.conf.get(key) or "" for key in FOR_FEW_ROWS}
            for key, value in (FOR_FEW_ROWS | FIXED_SETTINGS).items():
                spark.conf.set(key, value)
        return spark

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
        return not self.remote and _is_local(self._master or "local")

    @contextmanager
    def running(self, statement: str) -> Iterator[tuple[DataFrame, LogEntry]]:
        """Around all use of a statement: gives its frame, and its entry in the SQL log."""
        spark = self.spark
        with self._log.recording("Spark", statement) as entry, as_engine_errors():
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

_starting = threading.Lock()


def _is_local(master: str) -> bool:
    return master.partition("[")[0] == "local"


def context_settings(master: str, conf: dict[str, str], home: Path) -> dict[str, str]:
    """What a context starts with. `home` takes the files that Spark would leave in the working folder."""
    settings = DELTA | QUIET | {"spark.master": master, "spark.app.name": "starvault"}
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
    if not any("delta-spark" in value for value in conf.values()):
        ((key, jars),) = _delta_jars().items()
        conf = conf | {key: ",".join(filter(None, [jars, conf.get(key)]))}
    return settings | conf


def new_session(master: str | None, conf: dict[str, str]) -> SparkSession:
    """A new session in the context that runs in this process, which is started if need be."""
    from pyspark import SparkContext

    with _starting:
        context = SparkContext._active_spark_context or _start(master or "local[*]", conf)
        if master and master != context.master:
            raise EngineError(f"This process already runs Spark on {context.master}, and cannot use {master} as well.")
        return SparkSession(context).newSession()


def _start(master: str, conf: dict[str, str]) -> Any:
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    folder = TemporaryFolder()
    atexit.register(lambda: folder.close())  # which keeps the folder until then
    home = folder.path
    settings = SparkConf(loadDefaults=False).setAll(list(context_settings(master, conf, home).items()))
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if _is_local(master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    gateway = SparkContext._gateway
    with (home / "log").open("w+") as log:
        try:
            gateway = gateway or launch_gateway(settings, {"stdout": log, "stderr": log})  # type: ignore[no-untyped-call]
        except PySparkRuntimeError:
            log.seek(0)
            lines = [line.strip() for line in log if line.strip() and not line.startswith("\tat ")]
            raise EngineError(
                "Spark did not start. It needs Java 17 or later and, the first time, a Maven repository that holds"
                f" Delta Lake's jars. It said: {' '.join(lines[-3:])}"
            ) from None
    SparkContext._ensure_initialized(gateway=gateway)
    # The launcher has already resolved the jars, and left their paths in the defaults.
    return SparkContext(conf=SparkConf().setAll([pair for pair in settings.getAll() if "spark.jars" not in pair[0]]))


# Delta Lake's jars, which PyPI does not carry

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>starvault</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies><dependency>
<groupId>io.delta</groupId><artifactId>{artifact}</artifactId><version>{release}</version>
</dependency></dependencies></project>"""


def _delta_jars() -> dict[str, str]:
    """The setting that gives Spark the jars: those that Maven has fetched, or else their name, for its own resolver."""
    major, minor, *_ = version("pyspark").split(".")
    artifact, release = f"delta-spark_{major}.{minor}_2.13", version("delta-spark")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "starvault" / f"{artifact}-{release}"
    if not cache.exists() and (maven := shutil.which("mvn")):
        with suppress(OSError, subprocess.CalledProcessError):
            _fetch_jars(maven, POM.format(artifact=artifact, release=release), cache)
    if jars := sorted(cache.glob("*.jar")):
        return {"spark.jars": ",".join(jar.as_uri() for jar in jars)}
    return {"spark.jars.packages": f"io.delta:{artifact}:{release}"}


def _fetch_jars(maven: str, pom: str, cache: Path) -> None:
    """Spark brings all that Delta needs from other groups. The cache appears whole or not at all."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as folder:
        Path(folder, "pom.xml").write_text(pom)
        options = ["-DoutputDirectory=jars", "-DincludeScope=runtime", "-DincludeGroupIds=io.delta,io.unitycatalog"]
        command = [maven, "-B", "dependency:copy-dependencies", *options]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        Path(folder, "jars").rename(cache)
