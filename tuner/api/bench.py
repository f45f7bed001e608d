"""Measuring a server that is already running."""

from tuner.commands.bench import bench
from tuner.exports.bench_table import exit_status, print_levels, print_traffic

__all__ = ["bench", "exit_status", "print_levels", "print_traffic"]
