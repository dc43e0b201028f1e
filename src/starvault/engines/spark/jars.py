"""Delta Lake's jars, which PyPI does not carry."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>starvault</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies><dependency>
<groupId>io.delta</groupId><artifactId>{artifact}</artifactId><version>{release}</version>
</dependency></dependencies></project>"""


def delta_jars() -> dict[str, str]:
    """The setting that gives Spark the jars: those that Maven has fetched, or else their name, for its own resolver."""
    major, minor, *_ = version("pyspark").split(".")
    artifact, release = f"delta-spark_{major}.{minor}_2.13", version("delta-spark")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "starvault" / f"{artifact}-{release}"
    if not cache.exists() and (maven := shutil.which("mvn")):
        with suppress(OSError, subprocess.CalledProcessError):
            _fetch(maven, POM.format(artifact=artifact, release=release), cache)
    if jars := sorted(cache.glob("*.jar")):
        return {"spark.jars": ",".join(jar.as_uri() for jar in jars)}
    return {"spark.jars.packages": f"io.delta:{artifact}:{release}"}


def _fetch(maven: str, pom: str, cache: Path) -> None:
    """Spark brings all that Delta needs from other groups. The cache appears whole or not at all."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent) as folder:
        Path(folder, "pom.xml").write_text(pom)
        options = ["-DoutputDirectory=jars", "-DincludeScope=runtime", "-DincludeGroupIds=io.delta,io.unitycatalog"]
        subprocess.run(
            [maven, "-B", "dependency:copy-dependencies", *options], cwd=folder, capture_output=True, check=True
        )
        Path(folder, "jars").rename(cache)
