"""The jars that PyPI does not carry: Delta Lake's, and Hadoop's connector for S3."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pyspark

from starvault.errors import EngineError

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>starvault</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies><dependency>
<groupId>{0.group}</groupId><artifactId>{0.artifact}</artifactId><version>{0.release}</version>
</dependency></dependencies></project>"""


class Package(NamedTuple):
    group: str
    artifact: str
    release: str
    groups: str  # of the jars to take. Spark brings all that they need from others


def with_jars(conf: dict[str, str], *, s3: bool, is_local: bool) -> dict[str, str]:
    """Spark's settings with the jars that they lack: those that Maven has fetched, or else their names."""
    packages = {"delta-spark": _delta, "hadoop-aws": _s3a} if s3 else {"delta-spark": _delta}
    conf = dict(conf)
    for package in [make() for name, make in packages.items() if not any(name in value for value in conf.values())]:
        if not (jars := _fetched(package)):
            key, separator, added = "spark.jars.packages", ",", [":".join(package[:3])]
        elif is_local:  # Spark would copy `spark.jars` at every start, and Amazon's take 700 MB
            key, separator, added = "spark.driver.extraClassPath", os.pathsep, list(map(str, jars))
        else:
            key, separator, added = "spark.jars", ",", [jar.as_uri() for jar in jars]
        conf[key] = separator.join(filter(None, [*added, conf.get(key)]))
    return conf


def _delta() -> Package:
    major, minor, *_ = version("pyspark").split(".")
    return Package("io.delta", f"delta-spark_{major}.{minor}_2.13", version("delta-spark"), "io.delta,io.unitycatalog")


def _s3a() -> Package:
    """Of the release of Hadoop that Spark has."""
    home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
    if not (client := max(home.glob("jars/hadoop-client-api-*.jar"), default=None)):
        raise EngineError(f"{home} has no Hadoop client, which S3 needs. Point SPARK_HOME to a Spark with Hadoop.")
    release = client.stem.removeprefix("hadoop-client-api-")
    groups = "org.apache.hadoop,software.amazon.awssdk,software.amazon.s3.analyticsaccelerator,org.wildfly.openssl"
    return Package("org.apache.hadoop", "hadoop-aws", release, groups)


def _fetched(package: Package) -> list[Path]:
    """The cache appears whole or not at all."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "starvault"
    cache = caches / f"{package.artifact}-{package.release}"
    if not cache.exists() and (maven := shutil.which("mvn")):
        with suppress(OSError, subprocess.CalledProcessError):
            caches.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=caches) as folder:
                Path(folder, "pom.xml").write_text(POM.format(package))
                options = ["-DoutputDirectory=jars", "-DincludeScope=runtime", f"-DincludeGroupIds={package.groups}"]
                command = [maven, "-B", "dependency:copy-dependencies", *options]
                subprocess.run(command, cwd=folder, capture_output=True, check=True)
                Path(folder, "jars").rename(cache)
    return sorted(cache.glob("*.jar"))
