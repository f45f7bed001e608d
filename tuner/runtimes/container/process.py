"""A container that can't outlive its launch.

It is no child of the command that starts it, so the watchdog also removes it, by its label. Should the
watchdog be killed too, the label's file is left unlocked, and the next launch on the node removes it.
"""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import threading
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tuner.core.errors import disk_errors
from tuner.core.files import cache_folder, try_lock
from tuner.runtimes.native.process import GuardedProcess

LABEL = "tuner.launch"
_ANSWER_S, _LOOK_EVERY_S = 60.0, 0.2
_USAGE = re.compile(r"Usage:|(See|Run) '\w+ run --help'")
_RUNTIME_FAILED, _KILLED = 125, 137


@dataclass(frozen=True)
class Label:
    """Marks one container as the tuner's. Its file is locked for as long as the container is wanted."""

    program: str
    file: Path
    lock: int

    @classmethod
    def new(cls, program: str, environ: Mapping[str, str]) -> "Label":
        remove_leftovers(program, environ)
        folder = _folder(program, environ)
        with disk_errors(folder, "Set TUNER_CACHE to another folder."):
            folder.mkdir(parents=True, exist_ok=True)
            while True:
                file = folder / uuid.uuid4().hex
                lock = try_lock(file)
                if lock is not None and file.exists():  # or another launch took it for a leftover
                    return cls(program, file, lock)

    @property
    def name(self) -> str:
        return f"tuner-{self.file.name[:12]}"

    @property
    def options(self) -> list[str]:
        return ["--name", self.name, "--label", f"{LABEL}={self.file.name}"]

    @property
    def removal(self) -> list[str]:
        """A command that succeeds once no container has this label."""
        program = shlex.quote(self.program)
        listing = f"{program} ps -aq --filter label={LABEL}={self.file.name}"
        remove = f"{program} kill $ids; {program} rm -f -v $ids"  # Podman's rm would wait ten seconds
        return ["sh", "-c", f'ids=$({listing}) || exit; [ -z "$ids" ] || {{ {remove}; }}']

    def remove(self, environ: Mapping[str, str], *, may_yet_appear: bool = False) -> bool:
        """Whether the runtime answered. The file stays for as long as there may be a container."""
        try:
            subprocess.run(self.removal, env=environ, capture_output=True, timeout=_ANSWER_S, check=True)
            if not may_yet_appear:
                self.file.unlink(missing_ok=True)
        except (OSError, subprocess.SubprocessError):
            return False
        finally:
            os.close(self.lock)
        return True


def remove_leftovers(program: str, environ: Mapping[str, str]) -> None:
    for file in _folder(program, environ).glob("*"):
        if (lock := try_lock(file)) is not None:
            Label(program, file, lock).remove(environ)


def _folder(program: str, environ: Mapping[str, str]) -> Path:
    # Nodes may share a home folder.
    return cache_folder(environ) / "containers" / f"{program}-{socket.gethostname()}"


class ContainerProcess(GuardedProcess):
    def __init__(
        self,
        label: Label,
        argv: Sequence[str],
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        *,
        locks: Sequence[int],
        has_memory_limit: bool,
        takes_input: bool = False,
    ) -> None:
        self._label = label
        self._env = env
        self._has_memory_limit = has_memory_limit
        self._first: psutil.Process | None = None
        self._last_lines: deque[str] = deque(maxlen=4)

        def keep(line: str) -> None:
            if line.strip() and not _USAGE.match(line):
                self._last_lines.append(line)
            on_line(line)

        super().__init__(
            argv, env, keep, locks=[*locks, label.lock], cleanup=label.removal, takes_input=takes_input
        )
        threading.Thread(target=self._find_first_process, daemon=True).start()

    def tree(self) -> list[psutil.Process]:
        if self._first is None:
            return []
        try:
            return [self._first, *self._first.children(recursive=True)]
        except psutil.Error:
            return []

    def stop(self, *, quickly: bool = False) -> None:
        code = self.exit_code
        state = self._inspect().get("State", {}) if quickly and code != 0 else {}
        super().stop(quickly=quickly)
        answers = self._label.remove(self._env, may_yet_appear=code is None and not self._first)
        self.hit_memory_limit = bool(state.get("OOMKilled")) or (code == _KILLED and self._has_memory_limit)
        if code is not None:
            self._explain_exit(code, state, runtime_answers=answers)

    def _explain_exit(self, code: int, state: dict[str, Any], *, runtime_answers: bool) -> None:
        """The client's status may be its own, and not the engine's."""
        said = " ".join(self._last_lines)
        has_started = self._first or state.get("Status") in ("running", "exited", "stopped")
        if code != 0 and not runtime_answers:
            self.lost = f"{self._label.program} stopped answering"
        elif code >= _RUNTIME_FAILED and not has_started and not self.hit_memory_limit:
            self.start_error = f"{self._label.program} could not start the container: {said}"
        elif state.get("Running") or code == _RUNTIME_FAILED:
            self.lost = self.lost or f"{self._label.program} lost the container"

    def _find_first_process(self) -> None:
        while not self.ended.wait(_LOOK_EVERY_S):
            found = self._inspect()
            if pid := found.get("State", {}).get("Pid"):
                with contextlib.suppress(psutil.Error, OSError):
                    # From inside another container, Docker's number names no process, or a wrong one.
                    is_it = found["Id"] in Path(f"/proc/{pid}/cgroup").read_text()
                    self._first = psutil.Process(pid) if is_it or self._label.program == "podman" else None
                return

    def _inspect(self) -> dict[str, Any]:
        argv = [self._label.program, "container", "inspect", self._label.name]
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
            done = subprocess.run(argv, env=self._env, capture_output=True, timeout=_ANSWER_S)
            return dict(json.loads(done.stdout)[0])
        return {}
