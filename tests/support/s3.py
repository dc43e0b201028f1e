"""A throwaway S3 server on loopback: SeaweedFS, from conda-forge, in the folder that STARVAULT_TEST_SEAWEED names."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.programs import free_ports, need

LISTENERS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class BucketPath:
    """As much of `pathlib.Path` as tests need."""

    def __init__(self, fs, path):
        self.fs, self.path = fs, path

    def __truediv__(self, name):
        return BucketPath(self.fs, f"{self.path}/{name}")

    def __str__(self):
        return f"s3://{self.path}"

    def names(self):
        top = f"{self.path}/"
        return [name.removeprefix(top) for name in self.fs.find(top) if name.startswith(top) and name[-1] != "/"]

    def read_bytes(self):
        return self.fs.cat_file(self.path, max_concurrency=1)

    def read_text(self):
        return self.read_bytes().decode()

    def write_bytes(self, content):
        self.fs.pipe_file(self.path, content)

    def write_text(self, text):
        self.write_bytes(text.encode())

    def unlink(self):
        self.fs.rm_file(self.path)


class Server:
    """`with Server() as s3:` then `s3.fresh()` is the URL of an empty prefix, which `s3.options` opens in fsspec."""

    def __enter__(self):
        home = os.environ.get("STARVAULT_TEST_SEAWEED")
        self.program = need(f"{home}/bin/weed" if home else "weed")
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # no client may look for credentials on the network
        self.folder = tempfile.TemporaryDirectory(prefix="starvault-s3-")
        self.ports = dict(zip(LISTENERS, free_ports(len(LISTENERS)), strict=True))
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        self.endpoint = f"http://127.0.0.1:{self.ports['-s3.port']}"
        self.options = {"endpoint_url": self.endpoint, "key": self.key, "secret": self.secret}
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        user = {
            "name": "tests",
            "credentials": [{"accessKey": self.key, "secretKey": self.secret}],
            "actions": ["Admin", "Read", "List", "Tagging", "Write"],
        }
        Path(self.folder.name, "users.json").write_text(json.dumps({"identities": [user]}))

        import s3fs

        self.fs = s3fs.S3FileSystem(**self.options, use_listings_cache=False, skip_instance_cache=True)
        self.start()
        try:
            self.bucket = self.fresh_bucket()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop()
        self.folder.cleanup()

    def start(self):
        """Start it, or start it again with the same address and objects. For 15 seconds, writes then wait."""
        top = self.folder.name
        words = [
            *(self.program, "-logtostderr", "server", f"-dir={top}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *(f"{listener}={port}" for listener, port in self.ports.items()),
            *("-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=100ms"),
            *("-master.heartbeatInterval=50ms", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=500", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"),
            *("-filer", f"-filer.localSocket={top}/filer.sock"),
            *("-s3", "-s3.config=users.json", "-s3.iam=false", "-s3.port.iceberg=0", f"-s3.localSocket={top}/s3.sock"),
        ]
        log = Path(top, "log")
        with log.open("w") as output:
            self.process = subprocess.Popen(words, cwd=top, env={"HOME": top}, stdout=output, stderr=output)
        deadline = time.monotonic() + 90
        while not self.listens():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports["-s3.port"])) == 0

    def stop(self):
        """At once, as in a power cut."""
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):  # it has no option for their folder
                left.unlink()

    def path(self, url):
        return BucketPath(self.fs, url.removeprefix("s3://"))

    def fresh_bucket(self):
        """The name of a new, empty bucket."""
        name = f"bucket-{secrets.token_hex(4)}"
        self.fs.call_s3("create_bucket", Bucket=name)
        return name

    def fresh(self):
        """The URL of a new, empty prefix in a bucket that tests share, which is quicker than a bucket of its own."""
        return f"s3://{self.bucket}/{secrets.token_hex(4)}"
