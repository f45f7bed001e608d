"""What needs no study answers at once."""

import subprocess
import sys

import pytest

HEAVY = {"ray", "optuna", "pandas", "numpy", "scipy", "httpx", "sqlalchemy", "fastapi"}


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["diagnose", "-"]], ids=" ".join)
def test_help_and_reading_a_log_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tuner", *arguments]
    done = subprocess.run(command, input="ValueError: it broke\n", capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY
