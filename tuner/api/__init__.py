"""All that the command line and the service may call.

This module imports nothing heavy, and each of the others only what its job needs.
"""

from tuner.core.errors import BadInput, MachineFault, NoSuchPoint, TunerError, disk_errors, suggestion
from tuner.core.interrupts import interrupt_on_signals
from tuner.core.version import __version__

__all__ = ["BadInput", "MachineFault", "NoSuchPoint", "TunerError", "disk_errors", "suggestion"]
__all__ += ["__version__", "interrupt_on_signals"]
