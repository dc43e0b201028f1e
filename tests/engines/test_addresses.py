"""An address that is not understood is refused, and never becomes the name of a file."""

import json
from pathlib import Path

import pytest
from support.folder import STAR, customers

from starvault.engines.addresses import local_path

NOT_PATHS = [
    "dbname=shop password=S3CRET",
    "host=/var/run/postgresql",
    "Driver={PostgreSQL};Pwd=S3CRET",
    "jdbc:postgresql://db/shop?password=S3CRET",
    "postgresql+psycopg://me:S3CRET@db/shop",
    "postgres:/shop",
    "me:S3CRET@db/shop",
    "127.0.0.1:5432/shop",
    "duckdb:///warehouse.duckdb",
    "md:shop?motherduck_token=S3CRET",
    ":memory:",
    "s3:/bucket",
    "nosuchstore://bucket/lake",
    "delta:s3://bucket/lake",
    "delta:dbfs:/lake",
    "delta:",
    "~/lake",
    "$HOME/lake",
    "%USERPROFILE%\\lake",
    "${LAKE:-lake}",
    "lake\n",
    "",
]


def assert_refused(local, result, where):
    assert (result.exit_code, "S3CRET" in result.output) == (2, False), result.output
    assert where in result.output
    assert sorted(path.name for path in local.path.iterdir()) == ["landing", "starvault.yml"]


@pytest.mark.parametrize("address", [*NOT_PATHS, "${EMPTY}/lake"])
def test_the_model_is_refused(local, address, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    local.address = None
    for setting in ("warehouse", "landing", "archive"):
        local.model(f"{setting}: {json.dumps(address)}{STAR}")
        assert_refused(local, local.command("load"), f"line 1, {setting}:")
        local.model(f"targets: {json.dumps({'prod': {setting: address}})}{STAR}")
        assert_refused(local, local.command("load", "--target", "prod"), f"targets.prod.{setting}:")


@pytest.mark.parametrize("address", NOT_PATHS)
def test_an_option_or_a_variable_is_refused(local, address, monkeypatch):
    monkeypatch.chdir(local.path)
    for command in ("docs", "export"):
        assert_refused(local, local.command(command, "--out", address), "--out")
    local.address = address
    assert_refused(local, local.command("load"), "STARVAULT_WAREHOUSE")


def test_an_empty_target_is_not_the_default_warehouse(local):
    assert_refused(local, local.command("load", "--target", ""), "no target")


@pytest.mark.parametrize(
    "path",
    [
        r"C:\data\w.duckdb",
        "d:/lake",
        r"\\server\c$\lake",
        r"\\?\C:\lake",
        "out/dt=2026-01-01/10:00",
        "env=prod/in",
        ".",
    ],
)
def test_a_path_is_understood(path):
    assert local_path(path, "it") == Path(path)


def test_a_path_that_looks_like_an_address_starts_with_a_point(local):
    local.model(f"archive: 'old:files'{STAR}")
    assert "start it with ./" in local.command("load").output
    local.model(f"archive: './old:files'{STAR}")
    local.load({"customers_2026-01-01.csv": customers("1,Ana,Oslo")})
    assert "customers/2026-01-01/customers_2026-01-01.csv" in local.files("old:files")
