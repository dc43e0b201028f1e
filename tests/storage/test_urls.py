"""What is said of a URL and of `storage` before any server is asked."""

import sys

import pytest

from starvault import ModelError
from starvault.commands.project import Project


def project(local, text):
    local.amend(text)
    return Project(local.warehouse.model_file)


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("s3://", "names no bucket"),
        ("s3://key:S3CRET@bucket/in", "under `storage`"),
        ("s3://key:S3CRET/more@bucket/in", "two ways"),
        ("sftp://me:S3CRET/in", "two ways"),
        ("abfs://box/in?sig=S3CRET", "under `storage`"),
        ("s3://bucket/*/in", "folder's own name"),
        ("s3://bucket/$DAY", "variable"),
        ("simplecache::s3://bucket/in", "does not understand"),
        ("s4://me:S3CRET@bucket/in", "does not understand"),
    ],
)
def test_a_doubtful_url_is_refused_without_being_quoted(local, url, says):
    with pytest.raises(ModelError, match=f"landing: this .*{says}") as refusal:
        _ = project(local, f"landing: '{url}'").folders
    assert "S3CRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("protocol", "library", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("abfs", "adlfs", "azure"), ("sftp", "sshfs", "sftp")],
)
def test_a_missing_library_names_its_extra(local, monkeypatch, protocol, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModelError, match=f"archive: this needs {library}. Install starvault with its `{extra}` extra"):
        _ = project(local, f"archive: {protocol}://somewhere/old").folders


def test_options_are_flat_or_by_protocol(local, monkeypatch):
    monkeypatch.setenv("SECRET", "S3CRET")
    given = "{secret: '${SECRET}', anon: false, client_kwargs: {verify: '${SECRET}.pem'}, sftp: {password: '${UNSET}'}}"
    stores = project(local, f"landing: s3://bucket/in\nstorage: {given}").stores
    assert stores.options("s3a") == {"secret": "S3CRET", "anon": False, "client_kwargs": {"verify": "S3CRET.pem"}}
    assert stores.options("gs") == {}
    with pytest.raises(ModelError, match=r"storage\.sftp\.password: .* UNSET is not set"):
        stores.options("sftp")
    with pytest.raises(ModelError, match=r"two kinds of store\. Put it under `s3:` or `sftp:`"):
        _ = project(local, "archive: sftp://host/old\nstorage: {sftp: null}").folders


@pytest.mark.parametrize(
    ("landing", "rejected"),
    [
        ("s3://bucket/a//in/", "s3://bucket/a/rejected"),
        ("s3://bucket", "s3://bucket/rejected"),
        ("sftp://me:S3CRET@host:2222", "sftp://me@host:2222/~/rejected"),
        ("file:///data/in", "/data/rejected"),
    ],
)
def test_rejected_lies_beside_the_landing_folder_or_else_in_it(local, landing, rejected):
    assert str(project(local, f"landing: {landing}").folders.in_rejected()) == rejected


def test_a_landing_folder_in_the_archive_is_refused(local):
    with pytest.raises(ModelError, match="Keep them apart"):
        _ = project(local, "landing: s3://bucket/in\narchive: s3://bucket").folders


def test_a_secret_that_lacks_its_space_is_not_repeated(local):
    local.amend("landing: memory://bucket/landing")
    local.model(local.warehouse.model_file.read_text() + "storage: {secret:TOPSECRET}\n")
    with pytest.raises(ModelError, match="put a space after the colon of `secret`") as refusal:
        local.load()
    assert "TOPSECRET" not in str(refusal.value)
