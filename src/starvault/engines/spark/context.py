"""The one JVM and Spark context of this process."""

import atexit
import os
import sys
import threading
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from starvault.engines.spark.jars import delta_jars
from starvault.engines.temporary import TemporaryFolder
from starvault.errors import EngineError

DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
LOOPBACK = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}

_starting = threading.Lock()


def is_local(master: str) -> bool:
    return master.partition("[")[0] == "local"


def settings(master: str, conf: dict[str, str], home: Path) -> dict[str, str]:
    """What a context starts with. `home` takes the files that Spark would leave in the working folder."""
    chosen = DELTA | QUIET | {"spark.master": master, "spark.app.name": "starvault"}
    chosen |= {"spark.sql.warehouse.dir": (home / "warehouse").as_uri(), "spark.sql.catalogImplementation": "in-memory"}
    if is_local(master):
        cores = str(max(2, os.cpu_count() or 2))
        chosen |= LOOPBACK | {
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
        ((key, jars),) = delta_jars().items()
        conf = conf | {key: ",".join(filter(None, [jars, conf.get(key)]))}
    return chosen | conf


def session(master: str | None, conf: dict[str, str]) -> SparkSession:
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
    chosen = SparkConf(loadDefaults=False).setAll(list(settings(master, conf, home).items()))
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if is_local(master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    gateway = SparkContext._gateway
    with (home / "log").open("w+") as log:
        try:
            gateway = gateway or launch_gateway(chosen, {"stdout": log, "stderr": log})  # type: ignore[no-untyped-call]
        except PySparkRuntimeError:
            log.seek(0)
            said = [line.strip() for line in log if line.strip() and not line.startswith("\tat ")]
            raise EngineError(
                "Spark did not start. It needs Java 17 or later and, the first time, a Maven repository that holds"
                f" Delta Lake's jars. It said: {' '.join(said[-3:])}"
            ) from None
    SparkContext._ensure_initialized(gateway=gateway)
    # The launcher has already resolved the jars, and left their paths in the defaults.
    return SparkContext(conf=SparkConf().setAll([pair for pair in chosen.getAll() if "spark.jars" not in pair[0]]))
