"""Clears away a private Ray once its driver is gone, however that went.

This is a script, run with the standard library alone. It waits for its standard input to close.
Left alone, a killed driver's workers go on for seconds and Ray's agents for a minute.
"""

import contextlib
import os
import shutil
import signal
import stat
import sys
import time
from pathlib import Path


def _writes_into(process: Path, folder: str) -> bool:
    """Ray's processes retitle themselves and lose their parents, but each keeps its log open."""
    with contextlib.suppress(OSError):
        for link in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith(folder + "/") and link.lstat().st_mode & stat.S_IWUSR:
                    return True
    return False


def main(folder: str, driver: str) -> None:
    sys.stdin.buffer.read()
    for _ in range(3):  # a worker may have been just starting
        left = [p for p in Path("/proc").glob("[0-9]*") if p.name != driver and _writes_into(p, folder)]
        for process in left:
            with contextlib.suppress(OSError):
                os.kill(int(process.name), signal.SIGKILL)
        if not left:
            break
        time.sleep(0.3)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    main(os.path.realpath(sys.argv[1]), sys.argv[2])
