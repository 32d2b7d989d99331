"""Writes files whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fields import InputError


@contextlib.contextmanager
def staged(path: Path, text: str) -> Iterator[None]:
    """The file appears once the block has succeeded. Pipes and descriptors are added to."""
    target = path.resolve()
    draft = Path(f"{target}.{os.getpid()}.tmp")
    try:
        is_descriptor = str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")
        if is_descriptor or (path.exists() and not path.is_file()):
            with path.open("a", encoding="utf-8") as stream:
                stream.write(text)
            yield
        else:
            draft.write_text(text, "utf-8")
            yield
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
