"""Finding a file, and writing one whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayeslm.errors import BayesLMError


def existing(path: str | os.PathLike[str], what: str) -> Path:
    """The file that a path names. `what` it should be is for the error."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(os.path.expanduser(path))):
        raise BayesLMError(f"There is no {what} '{path!s:.300}'. Give the path of one local file.")
    return Path(os.path.expanduser(path))


def writable(path: str | os.PathLike[str]) -> Path:
    """The file that a path names, once it is known that it can be written."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise BayesLMError(f"Give the path of the file to write, not {path!r}.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if os.fspath(path).endswith(("/", os.sep)) or (os.path.exists(target) and not os.path.isfile(target)):
        raise BayesLMError(f"Cannot write '{path}': it is a folder or a device. Give the name of a file.")
    if not os.path.isdir(target.parent):
        raise BayesLMError(f"Cannot write '{path}': there is no folder '{target.parent}'. Create it first.")
    if not os.access(target.parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise BayesLMError(f"Cannot write '{path}': it is read-only. Choose another place.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path to write to, which takes the place of `path` if the block ends without an error."""
    target = writable(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".bayeslm-", dir=target.parent) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("r+b") as file:  # so that a power cut cannot leave the new name on an empty file
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise BayesLMError(f"Cannot write '{path}': {error.strerror or error}.") from error
