"""Where the backend is looked for and built. The compiler here copies a build that exists."""

import errno
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from _stretto_torch import build

built, folder = build.find_or_compile(), Path(sys.argv[1])
copier, absent = folder / "copier", folder / "absent"
copier.write_text(f'#!/bin/sh\nfor output; do :; done\ncp "{built}" "$output"\n')
copier.chmod(0o755)
tempfile.tempdir = str(folder)
build.HERE = folder / "package"


def find(cache, compiler):
    with mock.patch.dict(os.environ, TORCH_EXTENSIONS_DIR=str(cache), CXX=str(compiler)):
        return build.find_or_compile().parent


with pytest.raises(ImportError, match=r"needs a C\+\+20 compiler"):
    find(folder / "empty", absent)

with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, "No locks available")):
    assert find(folder / "lockless", copier) == folder / "lockless/stretto"
assert find(folder / "lockless", absent) == folder / "lockless/stretto"

unwritable, private = copier / "cache", folder / f"stretto-{os.getuid()}"  # even for root
assert find(unwritable, copier) == private
assert find(unwritable, absent) == private
private.chmod(0o777)
with pytest.raises(ImportError, match="not yours alone"):
    find(unwritable, copier)

build.HERE.mkdir()
shutil.copy(built, build.HERE)
assert find(unwritable, absent) == build.HERE
print("passed")
