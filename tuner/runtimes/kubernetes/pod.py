"""A Pod that was created: follows its status and its log, keeps it alive, and removes it.

Three things keep it from outliving its launch. A process beside the worker deletes it if the worker dies.
If that dies too, guard.sh ends the Pod when the heartbeats stop. A later run then clears it away.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO

from tuner.core.errors import TunerError
from tuner.runtimes.kubernetes import status
from tuner.runtimes.kubernetes.cluster import Cluster
from tuner.runtimes.kubernetes.manifest import heartbeat
from tuner.runtimes.runtime import Exit, OnLine
from tuner.spec.pod import Json

_HEARTBEAT_S, _RECONNECT_S = 15.0, 0.5
_GRACE_S, _BRIEF_GRACE_S = 10, 2
_KUBELET_S = 20.0  # past the grace period, after which its node is taken to be lost
_LAST_LINES_S = 10.0
# In the background, so that it is no child of the worker, which Ray would end with it.
_UNLESS_TOLD_OTHERWISE = 'exec 3<&0; (read -r done <&3 || exec "$@") &'


class RunningPod:
    def __init__(self, cluster: Cluster, created: Json, environ: Mapping[str, str], on_line: OnLine) -> None:
        self.latest = created
        self._cluster, self._on_line = cluster, on_line
        self._is_gone = False
        self._eviction: str | None = None
        self._was_stopped = False  # by us, while its container ran
        self._is_stopping = False
        self._keeps_cache = False
        self._is_done = threading.Event()
        self._beat_now = threading.Event()
        self._remover = _start_remover(cluster, created, environ)
        self._log_reader = threading.Thread(target=self._follow_log, daemon=True)
        self._log_reader.start()
        for follow in (self._follow_status, self._beat):
            threading.Thread(target=follow, daemon=True).start()

    @property
    def node(self) -> str | None:
        node: str | None = self.latest["spec"].get("nodeName")
        return node

    @property
    def address(self) -> str | None:
        """Its IPv4 address, on which the engine listens."""
        addresses = (str(each["ip"]) for each in self.latest.get("status", {}).get("podIPs", ()))
        return next((address for address in addresses if ":" not in address), None)

    @property
    def has_started(self) -> bool:
        return status.has_started(self.latest)

    def exit(self) -> Exit | None:
        """None while it waits or runs."""
        if self._eviction:
            return Exit(evicted=self._eviction)
        if status.has_ended(self.latest):
            return status.exit_of(self.latest, was_stopped=self._was_stopped)
        return Exit() if self._is_gone else None

    def keep_cache(self) -> None:
        self._keeps_cache = True
        self._beat_now.set()

    def stop(self, *, quickly: bool = False) -> Exit:
        """Returns once its container has ended, and its whole log has been handed over."""
        if not self._is_done.is_set():
            self._remove(_BRIEF_GRACE_S if quickly else _GRACE_S)
        return self.exit() or Exit(lost="the Kubernetes API stopped answering")

    def _remove(self, grace_s: int) -> None:
        try:
            with suppress(TunerError):  # the remover tries again, and the guard ends what can't be deleted
                self._end(grace_s)
                self._cluster.delete(self.latest, grace_s=0)
                with suppress(BrokenPipeError):
                    self._remover.write(b"done\n")
        finally:
            self._is_done.set()
            self._beat_now.set()
            self._remover.close()

    def _end(self, grace_s: int) -> None:
        if not (self._is_stopping or self._is_gone):
            self._take(self._cluster.pod(self.latest["metadata"]["name"]))
        if self.has_started and not (status.has_ended(self.latest) or self._is_gone):
            self._is_stopping = self._was_stopped = True
            self._cluster.delete(self.latest, grace_s)
            deadline = time.monotonic() + grace_s + _KUBELET_S
            while not (status.has_ended(self.latest) or self._is_gone):
                if time.monotonic() > deadline:
                    self._eviction = self._eviction or f"its node {self.node} stopped answering"
                    return
                time.sleep(0.02)
        self._is_stopping = True
        if self.has_started:
            self._log_reader.join(_LAST_LINES_S)

    def _take(self, pod: Json | None, *, is_gone: bool = False) -> None:
        """Its newest state. None, or another Pod of its name, says that it is gone."""
        if pod is None or pod["metadata"]["uid"] != self.latest["metadata"]["uid"]:
            is_gone = True
        elif not status.has_ended(self.latest):
            evicted = status.eviction_of(pod, is_ours_to_delete=self._is_stopping)
            if status.has_lost_its_node(pod) and not self._is_stopping:
                evicted = f"its node {self.node} stopped answering"
            self._eviction, self.latest = self._eviction or evicted, pod
        if is_gone and not (self._is_stopping or status.has_ended(self.latest)):
            self._eviction = self._eviction or "its Pod was deleted"
        self._is_gone |= is_gone

    def _follow_status(self) -> None:
        """Each watch starts from a fresh read, so one that is dropped loses nothing."""
        while not (self._is_done.is_set() or self._is_gone):
            with suppress(TunerError, ValueError):  # a dropped watch may end in half a line
                self._take(pod := self._cluster.pod(self.latest["metadata"]["name"]))
                for change in self._cluster.changes_of(pod) if pod and not self._is_gone else ():
                    if change["type"] == "ERROR":
                        break
                    self._take(change["object"], is_gone=change["type"] == "DELETED")
                    if self._is_gone:
                        return
            self._is_done.wait(_RECONNECT_S)

    def _follow_log(self) -> None:
        """A stream that is dropped is read again from its start, past the lines that were handed over."""
        while not (self.has_started or self._is_done.wait(0.02)):
            pass
        last_at = ""
        while not (self._is_done.is_set() or self._is_gone):
            had_ended, handed_over = status.has_ended(self.latest), last_at
            with suppress(TunerError):
                for at, text in self._cluster.log_of(self.latest):
                    if at > handed_over and at[:1].isdigit():  # the kubelet's own errors have no time
                        last_at = at
                        for line in text.split("\r"):  # as a progress bar writes them
                            self._on_line(line)
                if had_ended:
                    return
            self._wait_to_reconnect()

    def _wait_to_reconnect(self) -> None:
        deadline = time.monotonic() + _RECONNECT_S
        had_ended = status.has_ended(self.latest)
        while time.monotonic() < deadline and (had_ended or not status.has_ended(self.latest)):
            time.sleep(0.02)

    def _beat(self) -> None:
        while True:
            self._beat_now.wait(_HEARTBEAT_S)
            self._beat_now.clear()
            if self._is_done.is_set():
                return
            with suppress(TunerError):  # the guard waits for several
                self._cluster.annotate(self.latest, heartbeat(keep_cache=self._keeps_cache))


def _start_remover(cluster: Cluster, pod: Json, environ: Mapping[str, str]) -> BinaryIO:
    """It deletes the Pod when what this returns is closed, unless a line was written to that first."""
    place = cluster.place
    names = [place.context or "", place.namespace, pod["metadata"]["name"], pod["metadata"]["uid"]]
    removal = [sys.executable, "-m", "tuner.runtimes.kubernetes.removal", *names]
    reading, writing = os.pipe()
    try:
        subprocess.run(
            ["sh", "-c", _UNLESS_TOLD_OTHERWISE, "sh", *removal],
            env=environ,
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
    finally:
        os.close(reading)
    return os.fdopen(writing, "wb", buffering=0)
