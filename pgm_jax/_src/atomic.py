"""Writing a file so that a failure leaves the old one as it was, and nothing else behind."""

import contextlib
import errno
import gzip
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_drafts: set[str] = set()
"""The files that are being written."""


def is_gzip(path: str | os.PathLike[str]) -> bool:
    """Whether the name says that the file is compressed."""
    return os.fspath(path).lower().endswith(".gz")


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a read-only file, which a rename would replace all the same."""
    # The superuser passes `os.access` whatever the mode says.
    if os.path.isfile(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        cause = "The file is read-only. Make it writable, or give another name"
        raise PermissionError(errno.EACCES, cause, os.fspath(path))


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Any]:
    """A binary stream that becomes `path` once it is whole, through gzip if that ends in `.gz`."""
    with _whole(path) as stream:
        if is_gzip(path):
            with gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressed:
                yield compressed
        else:
            yield stream


@contextlib.contextmanager
def _whole(path: str | os.PathLike[str]) -> Iterator[Any]:
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device, such as /dev/stdout, must be written to and never replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    check_replaceable(path)
    target = os.path.realpath(path)
    with _draft_beside(target) as draft:
        try:
            with open(draft, "xb") as stream:
                if os.path.exists(target):
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        except OSError as error:
            if error.filename != draft:
                raise
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def _draft_beside(target: str) -> Iterator[str]:
    """A name for a temporary file, which is removed on leaving or if the process is told to stop.

    By default such a signal ends Python without running any `finally`. A program that handles or
    ignores it keeps doing so, and only the main thread may set a handler.
    """
    draft = os.path.join(os.path.dirname(target), f".pgm-{secrets.token_hex(8)}.part")
    is_main = threading.current_thread() is threading.main_thread()
    taken = [s for s in _STOP_SIGNALS if is_main and signal.getsignal(s) == signal.SIG_DFL]
    _drafts.add(draft)
    for number in taken:
        signal.signal(number, _remove_drafts_and_stop)
    try:
        yield draft
    finally:
        _remove(draft)
        _drafts.discard(draft)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _remove_drafts_and_stop(number: int, _: object) -> None:
    for draft in list(_drafts):
        _remove(draft)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # The first process of a container outlives a signal that it does not handle.
    raise SystemExit(128 + number)


def _remove(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(draft)
