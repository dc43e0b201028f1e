"""Spark for tests. As a command, with `tests` on the module path:

python -m support.spark connect COMMAND…    run a command with one Spark Connect server up, named in SPARK_REMOTE
python -m support.spark fresh               print the address of a new, empty warehouse
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark

from starvault.engines.spark import session
from support.programs import free_ports

# Tests are short and their tables tiny: the optimising compiler would take more time than it gives back.
JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m -XX:+UseSerialGC -Xms1g"
JAVA += " -Djdk.lang.Process.launchMechanism=vfork"  # Hadoop starts chmod for each local file
QUICK = {"spark.driver.extraJavaOptions": JAVA}
WITH_S3 = session.Needs(s3=True)
FOLDER = "STARVAULT_TEST_WAREHOUSES"


def fresh(folder=None):
    return f"delta:{tempfile.mkdtemp(prefix='delta-', dir=folder)}"


def only_loopback(nowhere):
    """Where a warehouse's own settings do not apply, S3A meets this socket, which refuses it, and no other host."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    nowhere.bind(("127.0.0.1", 0))
    return {
        "spark.hadoop.fs.s3a.endpoint": f"http://127.0.0.1:{nowhere.getsockname()[1]}",
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }


class Server:
    """One local context for the test process, unless SPARK_REMOTE names a server."""

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="starvault-warehouses-")
        self._nowhere = socket.socket()
        if not os.environ.get("SPARK_REMOTE"):
            session.new_session(None, QUICK | only_loopback(self._nowhere), WITH_S3)
        return self

    def __exit__(self, *_):
        self._nowhere.close()
        self._folder.cleanup()

    def fresh(self):
        return fresh(self._folder.name)


@contextmanager
def daemon(program, arguments, port, folder):
    """One of Spark's programs, from when it listens on a loopback port."""
    home = Path(pyspark.__file__).parent
    env = {key: value for key, value in os.environ.items() if key != "SPARK_REMOTE"}
    env |= {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    env |= {"SPARK_SCALA_VERSION": "2.13", "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1"}
    log = Path(folder, f"{port}.log")
    with log.open("w") as output:
        command = [home / "bin" / program, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not listens(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def connect_server(folder):
    """The address of a Spark Connect server."""
    (port,) = free_ports(1)
    binding = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": str(port)}
    with socket.socket() as nowhere:
        settings = session.context_settings("local[*]", QUICK | binding | only_loopback(nowhere), Path(folder), WITH_S3)
        arguments = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
        server = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        with daemon("spark-submit", arguments + server, port, folder):
            yield f"sc://127.0.0.1:{port}"


@contextmanager
def standalone(folder, workers=2):
    """The address of a standalone master, with worker processes of one core each."""
    with ExitStack() as stack:

        def start(role, *arguments):
            (port,) = free_ports(1)
            where = ["--host", "127.0.0.1", "--port", port, "--webui-port", *free_ports(1)]
            where += ["--properties-file", properties]
            stack.enter_context(
                daemon("spark-class", [f"org.apache.spark.deploy.{role}", *where, *arguments], port, folder)
            )
            return port

        properties = Path(folder, "spark.conf")
        properties.write_text("spark.master.rest.enabled false\n")
        master = f"spark://127.0.0.1:{start('master.Master')}"
        for number in range(workers):
            start(
                "worker.Worker", "--cores", 1, "--memory", "2g", "--work-dir", Path(folder, f"worker{number}"), master
            )
        yield master


def main(verb="", *command):
    if verb == "fresh":
        print(fresh(os.environ.get(FOLDER)))
        return 0
    if verb != "connect" or not command:
        return __doc__
    with tempfile.TemporaryDirectory(prefix="starvault-connect-") as folder, connect_server(folder) as address:
        return subprocess.call(command, env=os.environ | {"SPARK_REMOTE": address, FOLDER: folder})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
