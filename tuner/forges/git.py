"""Commits files on top of the checkout, without touching its branch, its index or its files."""

import base64
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from tuner.core.errors import BadInput, MachineFault, TunerError
from tuner.forges.forge import Remote

_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "tuner"), ("EMAIL", "tuner@localhost"))
}


class Checkout:
    def __init__(self) -> None:
        self._top = Path(_git("rev-parse", "--show-toplevel", fails_as=BadInput)).resolve()

    def has(self, path: Path) -> bool:
        """In its last commit."""
        return self._mode_of(path) is not None

    def content_of(self, path: Path) -> bytes:
        """As it is committed."""
        return os.fsencode(_git("show", f"HEAD:{path.resolve().relative_to(self._top)}"))

    def commit(self, contents: Mapping[Path, bytes], message: str) -> str | None:
        """Of files that it has. None where they are as committed."""
        with TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            _git("read-tree", "HEAD", env=env)
            for path, content in contents.items():
                blob = _git("hash-object", "-w", "--stdin", "--path", str(path), given=content)
                entry = f"{self._mode_of(path)},{blob},{path.resolve().relative_to(self._top)}"
                _git("-C", str(self._top), "update-index", "--cacheinfo", entry, env=env)
            tree = _git("write-tree", env=env)
        if tree == _git("rev-parse", "HEAD^{tree}"):
            return None
        return _git("commit-tree", tree, "-p", "HEAD", "-m", message, env=_AUTHOR | dict(os.environ))

    def push(self, commit: str, branch: str, remote: Remote) -> None:
        """The token is given in a variable, so that no command line and no file holds it."""
        login = base64.b64encode(f"{remote.user}:{remote.token}".encode()).decode()
        env = {"GIT_CONFIG_COUNT": "2", "GIT_TERMINAL_PROMPT": "0"}
        # The empty value drops the header that a checkout may have left.
        for number, value in enumerate(("", f"Authorization: Basic {login}")):
            env |= {f"GIT_CONFIG_KEY_{number}": f"http.{remote.url}.extraheader"}
            env |= {f"GIT_CONFIG_VALUE_{number}": value}
        _git("push", "--force", "--no-verify", "--", remote.url, f"{commit}:refs/heads/{branch}", env=env)

    def _mode_of(self, path: Path) -> str | None:
        if not path.resolve().is_relative_to(self._top):
            return None
        entry = _git("--literal-pathspecs", "ls-tree", "HEAD", "--", str(path.resolve()))
        return entry.split()[0] if entry else None


def _git(
    *arguments: str,
    env: Mapping[str, str] = {},
    given: bytes = b"",
    fails_as: type[TunerError] = MachineFault,
) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], env={**os.environ, **env}, input=given, capture_output=True
        )
    except OSError as error:
        raise BadInput(f"git can't be run: {error.strerror}.") from None
    if done.returncode:
        raise fails_as(f"git failed: {' '.join(done.stderr.decode(errors='replace').split())[:400]}")
    return os.fsdecode(done.stdout).strip()
