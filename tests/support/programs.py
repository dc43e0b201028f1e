"""Programs that some tests need."""

import os
import shutil

import pytest


def need(*names):
    """The first of these that is installed. Without one the test is skipped, except in .ci/run, where it fails."""
    path = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise (pytest.fail if os.environ.get("STARVAULT_TEST_EVERYTHING") else pytest.skip).Exception(f"needs {names[0]}")
