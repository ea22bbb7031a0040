"""Write a file whole or not at all, one writer at a time."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

_PATIENCE = 300  # seconds to wait for another writer, which may have been suspended


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded.

    No other writer replaces `path` meanwhile. The temporary name is the same every time, so each
    write clears away what a killed one has left.
    """
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a pipe or device is written to, never replaced
        return
    target = Path(path).resolve()
    temporary = _beside(target, f"partial{target.suffix}")
    with locked(path, "write", _PATIENCE), _blaming(path, temporary):
        earlier = target.stat() if target.exists() else None
        try:
            temporary.unlink(missing_ok=True)
            temporary.touch(0o600 if earlier else 0o666, exist_ok=False)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if earlier:
                with suppress(OSError, AttributeError):  # not one of our groups, or Windows
                    os.chown(temporary, -1, earlier.st_gid)
                temporary.chmod(stat.S_IMODE(earlier.st_mode))
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
        with suppress(OSError):  # not every system syncs folders; the file is whole either way
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


@contextmanager
def locked(
    path: str | os.PathLike[str],
    purpose: str,
    timeout: float = -1,
    waiting: Callable[[], object] = lambda: None,
) -> Iterator[None]:
    """Keep out other threads and processes that lock `path` for the same `purpose`.

    The system frees the lock of a process that dies. `waiting` is called if the lock is taken.
    """
    from filelock import FileLock, SoftFileLock, Timeout

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    file = _beside(target, f"{purpose}.lock")
    mode: dict[str, Any] = {}
    if target.exists():  # whoever may write the target may take over a lock that was left behind
        mode["mode"] = target.stat().st_mode & 0o666 | 0o600

    def acquired(lock: FileLock | SoftFileLock) -> None:
        try:
            stack.enter_context(lock.acquire(blocking=False))
        except Timeout:
            waiting()
            stack.enter_context(lock.acquire(timeout, poll_interval=0.01))

    def remove() -> None:
        with suppress(OSError):  # on Windows, releasing removes it
            file.unlink()

    with ExitStack() as stack:
        try:
            with _blaming(path, file):
                try:
                    acquired(FileLock(file, **mode))
                    stack.callback(remove)  # while it is held, so a waiter makes a new one
                except OSError as error:
                    if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                        raise
                    remove()  # some network file systems have no locks
                    acquired(SoftFileLock(file.with_suffix(".pid"), **mode))
        except Timeout:
            raise TimeoutError(
                f"cannot write {path}: another writer has held it for {timeout:g} seconds"
            ) from None
        yield


def _beside(target: Path, ending: str) -> Path:
    """A hidden file that belongs to `target`, whose own name may be as long as a name can be."""
    key = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:16]
    return target.with_name(f".pycrust-{key}.{ending}")


@contextmanager
def _blaming(path: str | os.PathLike[str], hidden: Path) -> Iterator[None]:
    """Name `path` in errors about its `hidden` file, unless that is there and in the way."""
    try:
        yield
    except OSError as error:
        ours = error.filename in (hidden, str(hidden)) and not os.path.lexists(hidden)
        if error.strerror and (ours or error.filename is None):  # a full disk names no file
            error.filename = os.fspath(path)
        raise
