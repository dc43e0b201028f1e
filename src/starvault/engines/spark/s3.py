"""A warehouse on S3. Python reaches its files through s3fs, and Spark through Hadoop's S3A connector."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import s3fs
from botocore.credentials import RefreshableCredentials
from fsspec.asyn import sync

from starvault.engines.s3_requests import error_code, listed_objects
from starvault.engines.spark.lease import Lease
from starvault.engines.spark.store import OWN_FOLDER, Content, Files, Lock, Store
from starvault.engines.temporary import TemporaryFolder
from starvault.errors import EngineError, without_secrets

CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
KEYS = {"key": "access.key", "secret": "secret.key", "token": "session.token"}  # s3fs's names, and S3A's
CLIENT_KEYS = {"key": "aws_access_key_id", "secret": "aws_secret_access_key", "token": "aws_session_token"}
ENCRYPTION = {"AES256": "AES256", "aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS"}  # S3's names, and S3A's
AMAZON = re.compile(r"https://s3([.-][\w-]+)?\.amazonaws\.com")


class S3Store(Store):
    """`storage` holds s3fs's options. What Spark's `conf` says of S3A takes their place."""

    is_s3 = True

    def __init__(self, url: str, storage: Mapping[str, Any], conf: Mapping[str, str], is_remote: bool = False) -> None:
        self.url, self._is_remote = url, is_remote
        self._bucket, _, self._prefix = f"{url}/".removeprefix("s3a://").partition("/")
        self._s3a = _s3a_settings(conf, self._bucket)
        self._options = _with_s3a_settings(storage, self._s3a)

    def __reduce__(self) -> tuple[Any, ...]:
        """An executor gets the endpoint and the keys that Spark got."""
        return S3Store, (self.url, self._options, self.spark_settings())

    @cached_property
    def _fs(self) -> Any:
        # By default, each request to a store that has stopped would be tried for a minute.
        config = {"retries": {"mode": "standard", "total_max_attempts": 3}, **self._options.get("config_kwargs", {})}
        fixed = {"config_kwargs": config, "use_listings_cache": False, "skip_instance_cache": True}
        fs = s3fs.S3FileSystem(**self._options | fixed)
        fs.retries = 2
        return fs

    # The same endpoint and credentials for Spark

    def spark_settings(self) -> dict[str, str]:
        settings: dict[str, str] = {}
        with self._errors():
            client = self._fs.s3.meta
            if not AMAZON.fullmatch(client.endpoint_url):
                is_virtual = (client.config.s3 or {}).get("addressing_style") == "virtual"
                settings |= {"endpoint": client.endpoint_url, "path.style.access": str(not is_virtual).lower()}
                settings["endpoint.region"] = "us-east-1"
            if client.region_name not in (None, "aws-global"):
                settings["endpoint.region"] = client.region_name
            settings |= self._credentials()
        extra = self._fs.s3_additional_kwargs
        if algorithm := ENCRYPTION.get(extra.get("ServerSideEncryption")):
            settings |= {"encryption.algorithm": algorithm, "encryption.key": extra.get("SSEKMSKeyId", "")}
        return {f"fs.s3a.bucket.{self._bucket}.{name}": value for name, value in (settings | self._s3a).items()}

    def _credentials(self) -> dict[str, str]:
        """Keys that the model does not name are not sent to a Connect server, and those that expire not to Spark."""
        fs, provider = self._fs, "aws.credentials.provider"
        if fs.anon:
            return {provider: "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"}
        keys = {name: getattr(fs, name) or fs.client_kwargs.get(other) for name, other in CLIENT_KEYS.items()}
        if not keys["key"]:
            is_named = "profile" in self._options
            if self._is_remote and not is_named:
                return {}
            found = sync(fs.loop, fs.session.get_credentials)
            if not found or (isinstance(found, RefreshableCredentials) and not is_named):
                return {provider: "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"}
            frozen = sync(fs.loop, found.get_frozen_credentials)
            keys = {"key": frozen.access_key, "secret": frozen.secret_key, "token": frozen.token}
        settings = {KEYS[name]: str(value) for name, value in keys.items() if value}
        kind = "Temporary" if keys["token"] else "Simple"
        return settings | {provider: f"org.apache.hadoop.fs.s3a.{kind}AWSCredentialsProvider"}

    # Requests

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except EngineError:
            raise
        except Exception as error:  # s3fs passes on those of botocore and aiohttp as they are
            remedy = "Check the address, and the endpoint and credentials in `storage` or `spark.conf`."
            raise EngineError(f"{self.url}: {self.without_secrets(str(error)).rstrip('.')}. {remedy}") from None

    def without_secrets(self, message: str) -> str:
        return without_secrets(message, self._options | {"access_key": self._options.get("username")})  # an alias

    def _call(self, method: str, *, unless: tuple[str, ...] = (), **arguments: Any) -> Any:
        """The store's answer, or None for an error whose code is among `unless`."""
        with self._errors():
            try:
                return self._fs.call_s3(method, Bucket=self._bucket, **arguments)
            except OSError as error:
                if error_code(error) in unless:
                    return None
                raise

    def _objects(self, start: str) -> Files:
        """Those whose paths start so, with the markers that stand for folders."""
        found = listed_objects(self._call, self._prefix + start)
        return {item["Key"].removeprefix(self._prefix): item["Size"] for item in found}

    def _delete(self, objects: list[dict[str, str]]) -> None:
        for start in range(0, len(objects), 1000):
            answer = self._call("delete_objects", Delete={"Objects": objects[start : start + 1000], "Quiet": True})
            for failure in answer.get("Errors", ()):
                raise EngineError(f"s3a://{self._bucket}/{failure['Key']} cannot be deleted: {failure['Message']}.")

    def _put(self, path: str, data: bytes, tag: str | None) -> bool:
        condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        return bool(self._call("put_object", unless=CONDITION_FAILED, Key=self._prefix + path, Body=data, **condition))

    # Files

    def names(self, folder: str) -> list[str]:
        return sorted({path.removeprefix(f"{folder}/").partition("/")[0] for path in self.files(folder)})

    def files(self, folder: str) -> Files:
        return {path: size for path, size in self._objects(f"{folder}/").items() if not path.endswith("/")}

    def read(self, path: str) -> Content | None:
        if not (answer := self._call("get_object", unless=("NoSuchKey",), Key=self._prefix + path)):
            return None
        with self._errors():
            now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
            data = sync(self._fs.loop, answer["Body"].read)
        return Content(data, answer["ETag"], (now - answer["LastModified"]).total_seconds())

    @contextmanager
    def open(self, path: str, size: int) -> Iterator[IO[bytes]]:
        with self._errors(), self._fs.open(self.location(path), size=size) as file:
            yield cast(IO[bytes], file)

    def write(self, path: str, data: bytes, tag: str | None) -> bool:
        """A request whose answer was lost is sent again, and then fails on its own first effect."""
        return self._put(path, data, tag) or ((stored := self.read(path)) is not None and stored.data == data)

    def make(self, path: str, write: Callable[[Path], object]) -> None:
        with closing(TemporaryFolder()) as folder:
            write(file := folder.path / "upload")
            with self._errors():
                self._fs.put_file(str(file), self.location(path))

    def download(self, path: str, target: Path) -> None:
        with self._errors():
            self._fs.get_file(self.location(path), str(target))

    def replace_table(self, folder: str, source: str) -> None:
        """The log goes first and comes last, so that a reader finds the whole table or none."""

        def copy(path: str) -> None:
            self._fs.cp_file(self.location(path), self.location(folder + path.removeprefix(source)))

        files, log = self.files(source), self.files(f"{source}/_delta_log")
        self.remove(f"{folder}/_delta_log")
        self.remove(folder)
        with self._errors(), ThreadPoolExecutor(8) as pool:
            list(pool.map(copy, files.keys() - log.keys()))
            list(map(copy, log))

    def remove(self, path: str) -> None:
        found = [name for name in self._objects(path) if name == path or name.startswith(f"{path}/")]
        self._delete([{"Key": self._prefix + name} for name in sorted(found, reverse=True)])

    def lock(self, path: str, timeout: float) -> Lock:
        return Lease(self, path, timeout)

    def check_locks(self) -> None:
        path = f"{OWN_FOLDER}/probe"
        self._put(path, b"", None)
        if self._put(path, b"", None) or self._put(path, b"", f'"{"0" * 32}"'):
            raise EngineError(
                f"The store of {self.url} ignores conditional writes (If-None-Match and If-Match), so the warehouse"
                " cannot be locked. Upgrade the store, or keep the warehouse in a mounted folder."
            )

    def remove_old_versions(self, folders: Iterable[str]) -> list[str]:
        """A bucket with versioning keeps every file that is removed."""
        starts, old, following = tuple(f"{self._prefix}{folder}/" for folder in folders), [], dict[str, Any]()
        try:
            while True:
                page = self._call("list_object_versions", Prefix=self._prefix, **following)
                for item in page.get("Versions", ()):
                    if not item["IsLatest"] and item["Key"].startswith(starts):
                        old.append({"Key": item["Key"], "VersionId": item["VersionId"]})
                if not page["IsTruncated"]:
                    break
                following = {name: page.get(f"Next{name}", "") for name in ("KeyMarker", "VersionIdMarker")}
            self._delete(old)
        except EngineError as error:
            return [f"If the bucket has versioning, delete the noncurrent versions under {self.url} yourself. {error}"]
        return []

    def protect(self, files: Callable[[], Iterable[str]]) -> None:
        pass

    def put_back_protected(self) -> None:
        pass

    def end_protection(self) -> None:
        pass


def _s3a_settings(conf: Mapping[str, str], bucket: str) -> dict[str, str]:
    """What Spark's settings say of S3A for one bucket, without their prefixes."""
    given = {name.removeprefix("spark.hadoop."): value for name, value in conf.items()}
    return {
        name.removeprefix(prefix): value
        for prefix in ("fs.s3a.", f"fs.s3a.bucket.{bucket}.")
        for name, value in given.items()
        if name.startswith(prefix) and not name.removeprefix(prefix).startswith("bucket.")
    }


def _with_s3a_settings(storage: Mapping[str, Any], s3a: Mapping[str, str]) -> dict[str, Any]:
    """s3fs's options, changed so that it reaches what S3A reaches with these settings."""
    options, client = dict(storage), dict(storage.get("client_kwargs", {}))
    if "access.key" in s3a:
        options = {name: value for name, value in options.items() if name not in ("anon", "username", "password")}
        options |= {name: s3a.get(other) for name, other in KEYS.items()}
        client = {name: value for name, value in client.items() if name not in CLIENT_KEYS.values()}
    if endpoint := s3a.get("endpoint"):
        scheme = "http" if s3a.get("connection.ssl.enabled") == "false" else "https"
        options["endpoint_url"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
        client.pop("endpoint_url", None)
    if region := s3a.get("endpoint.region"):
        client["region_name"] = region
    for algorithm, other in ENCRYPTION.items():
        if s3a.get("encryption.algorithm") == other:
            key = {"SSEKMSKeyId": s3a["encryption.key"]} if s3a.get("encryption.key") else {}
            extra = options.get("s3_additional_kwargs", {})
            options["s3_additional_kwargs"] = extra | key | {"ServerSideEncryption": algorithm}
    return options | {"client_kwargs": client}
