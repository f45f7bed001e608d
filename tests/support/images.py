"""Container runtimes of the tests' own, and images that are built from this machine's files."""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support.lab import wait_until
from tests.support.programs import installed

PYTHON = os.path.realpath(sys.executable)
_PROGRAMS = ("sh", "bash", "env", "head", "true", "sleep", "find", "rm", "cat", "lscpu", "uname")
_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1", "libnuma.so.1", "libz.so.1")
_LIBRARIES += ("libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1")
_UNUSED = re.compile(r"/(site-packages|test|idlelib|tkinter|lib2to3|ensurepip|config-[^/]*)$|\.opt-\d\.pyc$")
_TOY_MODULES = (
    "utils",
    "platforms",
    "entrypoints/cli/serve",
    "usage/usage_lib",
    "engine/arg_utils",
    "config/utils",
)


def vllm_package(version="0.1.0", python=PYTHON):
    """The files that make the stand-in look like an installed vLLM, which can be asked about its configs."""
    return {
        "bin/vllm": f"#!{python}\nfrom vllm.stand_in import main\nmain()\n",
        "lib/vllm/__init__.py": "",
        "lib/vllm/stand_in.py": Path(__file__).with_name("stand_in.py").read_text(),
        "lib/vllm/toy.py": Path(__file__).with_name("toy_vllm.py").read_text(),
        **{f"lib/vllm/{name}.py": "from vllm.toy import *\n" for name in _TOY_MODULES},
        "lib/torch.py": "from argparse import Namespace\ncuda = Namespace()\n",
        f"lib/vllm-{version}.dist-info/METADATA": f"Name: vllm\nVersion: {version}\n",
    }


def write_root(archive):
    """This Python, a shell and the libraries that they and torch need, each at its path here."""
    standard = Path(sysconfig.get_path("stdlib"))
    programs = {f"/bin/{name}": shutil.which(name) for name in _PROGRAMS} | {PYTHON: PYTHON}
    programs[f"{sys.base_prefix}/bin/python3"] = PYTHON  # which a virtual environment links to
    linked = subprocess.run(
        ["ldd", *programs.values(), *standard.glob("lib-dynload/*.so")], capture_output=True
    )
    libraries = set(re.findall(r"(/\S+) \(0x", linked.stdout.decode()))
    known = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    libraries |= {path for path in re.findall(r"=> (\S+)", known) if Path(path).name in _LIBRARIES}
    files = {f"/opt/engine/{name}": text for name, text in vllm_package().items()} | {
        "/etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "/etc/group": "root:x:0:\n",
        "/tmp/.keep": "",
        "/root/.bashrc": "export TOOLKIT=bashrc\n",
        "/passes-on.sh": '#!/bin/sh\nexport TOOLKIT=script\nexec "$@"\n',
        "/wraps.sh": '#!/bin/sh\nexport TOOLKIT=wrapper\nexec vllm serve "$@"\n',
    }
    with tarfile.open(archive, "w", dereference=True) as root:
        for name, path in (programs | {path: path for path in libraries}).items():
            root.add(path, name)
        root.add(standard, filter=lambda member: None if _UNUSED.search(member.name) else member)
        for name, text in files.items():
            member = tarfile.TarInfo(name.lstrip("/"))
            member.size, member.mode = len(text.encode()), 0o755
            root.addfile(member, io.BytesIO(text.encode()))
    return archive


class Containers:
    """Docker or Podman, with a store of its own. `env` makes its command use that."""

    def __init__(self, name, env, root):
        self.name, self.env, self._root = name, env, root

    def __call__(self, *words):
        return subprocess.check_output(
            [self.name, *map(str, words)], env=os.environ | self.env, text=True
        ).strip()

    def build(self, tag, *, entrypoint=("vllm", "serve"), command=(), **variables):
        usual = {"PATH": "/opt/engine/bin:/bin", "PYTHONPATH": "/opt/engine/lib", "STAND_IN_DIR": "/notes"}
        changes = [f"ENV {name}={value}" for name, value in (usual | variables).items()]
        changes += [
            f"{key} {json.dumps(v)}" for key, v in (("ENTRYPOINT", entrypoint), ("CMD", command)) if v
        ]
        self("import", *(word for change in changes for word in ("--change", change)), self._root, tag)
        return tag

    def listed(self, label="tuner.launch"):
        return self("ps", "-aq", "--filter", f"label={label}").split()


@contextlib.contextmanager
def container_runtime(name, root):
    """It changes nothing in the host's network, so its containers can use only the host's own."""
    if os.geteuid():
        pytest.skip("the tests start a container daemon of their own, which takes root")
    # A socket's path must be short. Podman cleans up in the background, and may mount its folder again.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        env, argv = (_docker if name == "docker" else _podman)(Path(folder))
        containers = Containers(name, env | {"DOCKER_HOST": f"unix://{folder}/sock"}, root)
        with Path(folder, "log").open("w") as log:
            daemon = subprocess.Popen(argv, env=os.environ | env, stdout=log, stderr=log)
        try:
            wait_until(lambda: Path(folder, "sock").exists() or daemon.poll() is not None)
            assert daemon.poll() is None, Path(folder, "log").read_text()
            containers("ps")
            yield containers
        finally:
            if daemon.poll() is None and (left := containers("ps", "-aq").split()):
                containers("rm", "-f", *left)
            daemon.terminate()
            daemon.wait()
            mounted = re.findall(rf" ({folder}/\S+)", Path("/proc/mounts").read_text())
            for path in sorted(mounted, reverse=True):
                subprocess.run(["umount", path], check=False)


def _docker(folder):
    places = [f"--data-root={folder}/data", f"--exec-root={folder}/exec", f"--pidfile={folder}/pid"]
    apart = ["--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none"]
    return {}, [installed("dockerd", "docker.io"), f"--host=unix://{folder}/sock", *places, *apart]


def _podman(folder):
    """Its daemon is only for Compose. crun refuses cgroups v1, and the usual limits may exceed the host's."""
    installed("runc", "runc")
    (folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]\n'
        f'[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        f'tmp_dir = "{folder}/tmp"\n'
    )
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/data"\nrunroot = "{folder}/run"\n'
    )
    env = {
        "CONTAINERS_CONF": f"{folder}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
    }
    return env, [installed("podman", "podman"), "system", "service", "--time=0", f"unix://{folder}/sock"]
