"""Reading an engine's log."""

from tuner.commands.diagnose import diagnose
from tuner.exports.findings import diagnosis_lines

__all__ = ["diagnose", "diagnosis_lines"]
