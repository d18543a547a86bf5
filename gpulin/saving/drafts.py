"""Hidden folders to write in, beside the target, and the removal of those whose writer died.

A writer locks a file in its folder. The system lets go of the lock however the writer ends, so a
folder that can be locked is abandoned.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

PREFIX = ".gpulin-"
MARKER = "plain"
"""An empty file in each folder. It bears the lock, and has the permissions of any new file."""


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    _remove_abandoned(parent)
    while True:
        with ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            try:
                marker = stack.enter_context((folder / MARKER).open("ab"))
            except FileNotFoundError:
                continue  # until it is locked, another save may take a new folder for abandoned
            # Where the file system has no locks, no other save can claim the folder either.
            with suppress(OSError):
                if not _claim(marker):
                    continue
            yield folder
            return


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(PREFIX + "?" * 8):
        with suppress(OSError):  # another user's, or just removed
            if folder.is_symlink():
                continue
            if not any(folder.iterdir()):
                folder.rmdir()
                continue
            with (folder / MARKER).open("r+b") as marker:
                if _claim(marker):
                    shutil.rmtree(folder)


def _claim(marker: IO[bytes]) -> bool:
    """Lock it, unless another has the lock, or had it and removed the file."""
    if sys.platform == "win32":
        raise OSError("Windows has no flock")
    import fcntl

    try:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.path.exists(marker.name)
