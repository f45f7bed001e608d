"""A real Kubernetes of the tests' own. While it is up, this thread and its children are on its network."""

import contextlib
import ctypes
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support import kubernetes_node
from tests.support.kubernetes_node import NODE, PAUSE
from tests.support.lab import wait_until
from tests.support.programs import installed

STAND_IN_IMAGE, TUNER_IMAGE = "localhost/stand-in:1", "localhost/tuner:1"
CHECKOUT = Path(__file__).parents[2]
_NEW_NETWORK = 0x40000000
_STAND_IN = {"PATH": "/opt/engine/bin:/bin", "PYTHONPATH": "/opt/engine/lib", "STAND_IN_DIR": "/notes"}
# The tuner's own image has only this Python. Its environment and source are mounted, as they are too large.
TUNER_FOLDERS = sorted({str(CHECKOUT), sys.prefix})
_IMAGES = {
    PAUSE: (["sleep", "infinity"], {"PATH": "/bin"}),
    STAND_IN_IMAGE: (["vllm", "serve"], _STAND_IN),
    TUNER_IMAGE: (["tuner"], {"PATH": f"{Path(sys.executable).parent}:/bin"}),
}
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}


def helm_program():
    return installed("helm", "helm", "kubernetes-helm")


def _search_path():
    programs = [
        installed("kube-apiserver", "kubernetes-server", "kubernetes-server=1.34"),
        installed("kubectl", "kubernetes-client", "kubernetes-client=1.34"),
        installed("etcd", "etcd", "etcd"),
        helm_program(),
        installed("containerd", "containerd"),
        installed("runc", "runc"),
        installed("ip", "iproute2"),
    ]
    installed("/usr/lib/cni/bridge", "containernetworking-plugins")
    return os.pathsep.join([os.environ["PATH"], *(os.path.dirname(each) for each in programs)])


def _write_images(archive, root):
    """As `docker save` would. They share their one layer."""
    layer = f"sha256:{hashlib.sha256(root.read_bytes()).hexdigest()}"
    files, manifest = {}, []
    for number, (name, (entrypoint, env)) in enumerate(_IMAGES.items()):
        config = {"Entrypoint": entrypoint, "Env": [f"{key}={value}" for key, value in env.items()]}
        rootfs = {"type": "layers", "diff_ids": [layer]}
        files[f"{number}.json"] = {"os": "linux", "architecture": "amd64", "config": config, "rootfs": rootfs}
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["root.tar"]})
    with tarfile.open(archive, "w") as images:
        images.add(root, "root.tar")
        for name, content in (files | {"manifest.json": manifest}).items():
            member = tarfile.TarInfo(name)
            member.size = len(text := json.dumps(content).encode())
            images.addfile(member, io.BytesIO(text))


@contextlib.contextmanager
def _on_the_network_of(pid):
    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), _NEW_NETWORK) == 0

    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{pid}/ns/net") as theirs:
        enter(theirs)
        try:
            yield
        finally:
            enter(own)


@contextlib.contextmanager
def kubernetes_cluster(root):
    """`root` is the archive of its images' files."""
    if os.geteuid() or not os.path.isdir("/sys/fs/cgroup/memory"):
        pytest.skip("the tests start a Kubernetes of their own, which takes root and cgroups v1")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        env = {"PATH": _search_path(), "KUBECONFIG": f"{folder}/kubeconfig", "NO_PROXY": "*", "no_proxy": "*"}
        _write_images(Path(folder, "images.tar"), root)
        apart = [
            "unshare",
            "--net",
            "--mount",
            "--pid",
            "--uts",
            "--cgroup",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        words = [*apart, sys.executable, "-I", kubernetes_node.__file__, folder]
        with subprocess.Popen(
            words, env=os.environ | env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as node:
            assert node.stdout.readline() == b"ready\n", [
                log.read_text()[-800:] for log in Path(folder).glob("*.log")
            ]
            with _on_the_network_of(node.pid):
                yield Cluster(Path(folder), env, psutil.Process(node.pid))
        for group in sorted(Path("/sys/fs/cgroup").glob("*/**/k8s.io/**"), reverse=True):
            with contextlib.suppress(OSError):  # only empty ones go
                group.rmdir()


class Cluster:
    def __init__(self, folder, env, process):
        self.folder, self.env, self._process = folder, env, process

    def kubectl(self, *words, given=None):
        return self._run("kubectl", *words, given=given)

    def helm(self, *words):
        return self._run("helm", *words)

    def apply(self, *objects):
        self.kubectl(
            "apply", "-f", "-", given=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json"))

    def pods(self, labels="tuner.launch"):
        return self.get("pods", "-l", labels)["items"]

    def trials(self):
        """The Pods whose engine runs."""
        running = (pod for pod in self.pods() if pod["status"]["phase"] == "Running")
        return [pod for pod in running if "--port" in pod["spec"]["containers"][0]["args"]]

    def daemon(self, name):
        return next(each for each in self._process.children(recursive=True) if each.name() == name)

    def pretend_cards(self, count):
        self.kubectl(
            "label", "--overwrite", "node", NODE, *(f"{name}={value}" for name, value in H100.items())
        )
        amounts = {"nvidia.com/gpu": str(count)}
        change = json.dumps({"status": {"capacity": amounts, "allocatable": amounts}})
        self.kubectl("patch", "node", NODE, "--subresource=status", "--type=merge", "-p", change)

    def claim(self, name, folder):
        """One that is bound to that folder of the host."""
        both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = {"capacity": {"storage": "50Gi"}, "hostPath": {"path": str(folder)}}
        wish = {"volumeName": f"{self.namespace}-{name}", "resources": {"requests": {"storage": "1Gi"}}}
        volume["claimRef"] = {"namespace": self.namespace, "name": name}
        self.apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": wish["volumeName"]},
                "spec": both | volume,
            },
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": name},
                "spec": both | wish,
            },
        )
        wait_until(lambda: self.get("pvc", name)["status"]["phase"] == "Bound", every_s=0.3)

    @contextlib.contextmanager
    def new_namespace(self):
        """It is kubectl's own until it is left, and then its Pods give up their cards."""
        self.namespace = f"test-{uuid.uuid4().hex[:6]}"
        self.kubectl("create", "namespace", self.namespace)
        self.kubectl("config", "set-context", "--current", "--namespace", self.namespace)
        self.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")
        try:
            yield self
        finally:
            self.kubectl("delete", "deployments,jobs,pods", "--all", "--grace-period=1", "--wait=false")

    def _run(self, *words, given=None):
        done = subprocess.run(
            list(map(str, words)), env=os.environ | self.env, input=given, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
