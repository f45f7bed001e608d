"""Turns signals into a request to stop."""

import os
import signal
import threading
import time
from types import FrameType

from tuner.core.errors import INTERRUPTED

# make and shells pass a signal on, so one Ctrl-C can arrive twice.
_ECHO_S = 1.0


def interrupt_on_signals() -> threading.Event:
    """The first signal asks for a clean stop. A second exits at once, and watchdogs end the engines."""
    interrupt = threading.Event()
    arrivals: list[float] = []

    def handle(number: int, frame: FrameType | None) -> None:
        is_first = not arrivals
        arrivals.append(time.monotonic())
        # A hang-up is nobody's impatience, and both the kernel and the shell may send one.
        if number != signal.SIGHUP and arrivals[-1] - arrivals[0] > _ECHO_S:
            os._exit(INTERRUPTED)
        if is_first:  # a second handler can run inside this call, and would wait forever for its lock
            interrupt.set()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, handle)
    return interrupt
