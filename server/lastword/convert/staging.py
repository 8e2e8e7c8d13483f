"""Makes a version folder appear whole or not at all.

The work is done in a hidden folder, which is renamed when it is complete and removed if it is not.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lastword.core.errors import ModelError
from lastword.system.scratch import remove_abandoned, scratch_folder

_RESEND_SECONDS = 0.1


class _Signalled(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def exit_cleanly_on_signals() -> None:
    """Makes a signal that ends the process unwind it first, and keeps a second from cutting that short."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signals.append(signal.SIGHUP)

    def unwind(number: int, frame: object) -> None:
        for each in signals:  # with SIG_IGN, one that is pending already would print a traceback
            signal.signal(each, lambda number, frame: None)
        raise _Signalled(number)

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finalizer, which is where a signal during a collection lands."""
        if not isinstance(dropped.exc_value, _Signalled):
            sys.__unraisablehook__(dropped)
            return
        exit_cleanly_on_signals()
        threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), dropped.exc_value.number)).start()

    for each in signals:
        signal.signal(each, unwind)
    sys.unraisablehook = resend


@contextmanager
def staged(version_folder: Path) -> Iterator[Path]:
    """Gives the hidden folder. If that is removed, no version appears."""
    model_folder = version_folder.parent
    with ExitStack() as undo:
        # Inside the model's folder where there is one, since that may be a file system of its own.
        parent = model_folder if model_folder.is_dir() else model_folder.parent
        _make_folder(parent, undo)
        remove_abandoned(model_folder.parent)
        staging = undo.enter_context(scratch_folder(parent))
        yield staging

        if not staging.exists():
            return
        for path in (*staging.rglob("*"), staging):
            _flush(path)
        _make_folder(model_folder, undo)
        if version_folder.exists():
            raise ModelError(f"{version_folder} appeared while this version was being built")
        staging.rename(version_folder)


def _make_folder(folder: Path, undo: ExitStack) -> None:
    """The folders made here are removed at the end if they are still empty."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        undo.callback(_remove_if_empty, missing)
        missing.mkdir(exist_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
