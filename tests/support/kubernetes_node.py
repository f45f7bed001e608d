"""One Kubernetes node with its control plane: `kubernetes_node.py FOLDER`.

Its kubelet takes anonymous calls, so it runs only as the first process of new namespaces, which have no
route out. All of it ends when this script's input closes.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

NODE, NODE_ADDRESS = "node-1", "10.80.0.1"
# With no kube-proxy, the API server listens on the very address that Pods are told.
API_ADDRESS, SERVICES, PODS = "10.80.2.1", "10.80.2.0/24", "10.80.1.0/24"
PAUSE = "localhost/pause:1"
# The kubelet would set these for the whole machine, so it is shown files of its own that have its values.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids")


def run(*words):
    subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr)


def start(program, **options):
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with open(f"{program}.log", "w") as log:
        return subprocess.Popen([program, *words], stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def until_it_succeeds(*words):
    for _ in range(600):
        if subprocess.run(words, capture_output=True).returncode == 0:
            return
        time.sleep(0.2)
    sys.exit(f"{' '.join(words)} kept failing")


def isolate(folder):
    socket.sethostname(NODE)
    run("ip", "link", "set", "lo", "up")
    for address in (NODE_ADDRESS, API_ADDRESS):
        run("ip", "address", "add", f"{address}/32", "dev", "lo")
    for path in ("/run", "/var/log", "/var/lib", "/sys/fs/cgroup"):
        run("mount", "-t", "tmpfs", "none", path)
    hierarchies = {name: ("cgroup", name) for name in CONTROLLERS}
    hierarchies |= {"systemd": ("cgroup", "none,name=systemd"), "unified": ("cgroup2", "rw")}
    for name, (kind, options) in hierarchies.items():
        os.mkdir(f"/sys/fs/cgroup/{name}")
        run("mount", "-t", kind, "-o", options, "none", f"/sys/fs/cgroup/{name}")
    for name, value in KERNEL_SETTINGS.items():
        (file := folder / name.replace("/", ".")).write_text(f"{value}\n")
        run("mount", "--bind", file, f"/proc/sys/{name}")
    run("mount", "--make-rshared", "/")


def start_control_plane(folder):
    token = secrets.token_hex(16)
    Path("tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", "accounts.key", "2048")
    server = {"server": f"https://{API_ADDRESS}", "certificate-authority": f"{folder}/certs/apiserver.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
    }
    Path("kubeconfig").write_text(json.dumps(config))
    start("etcd", data_dir="/var/lib/etcd", unsafe_no_fsync="true")
    start(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        bind_address=API_ADDRESS,
        advertise_address=API_ADDRESS,
        secure_port=443,
        cert_dir="certs",
        token_auth_file="tokens.csv",
        authorization_mode="RBAC",
        service_cluster_ip_range=SERVICES,
        endpoint_reconciler_type="none",
        service_account_key_file="accounts.key",
        service_account_signing_key_file="accounts.key",
        service_account_issuer=f"https://{API_ADDRESS}",
        kubelet_preferred_address_types="InternalIP",
    )
    until_it_succeeds("kubectl", "get", "--raw", "/readyz")
    alone = {"kubeconfig": "kubeconfig", "secure_port": 0, "leader_elect": "false"}
    start("kube-scheduler", **alone)
    start(
        "kube-controller-manager",
        **alone,
        service_account_private_key_file="accounts.key",
        root_ca_file="certs/apiserver.crt",
        flex_volume_plugin_dir="/var/lib/plugins",
        node_monitor_grace_period="25s",
    )


def start_containerd(folder):
    addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "10.80.0.0/16"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    os.mkdir("cni")
    Path("cni/pods.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
    )
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    Path("containerd.toml").write_text(
        f'version = 2\nroot = "{folder}/containerd"\n'
        f'[plugins."io.containerd.internal.v1.opt"]\npath = "{folder}/opt"\n'
        f'[{cri}]\nsandbox_image = "{PAUSE}"\nrestrict_oom_score_adj = true\ndisable_apparmor = true\n'
        f'[{cri}.cni]\nconf_dir = "{folder}/cni"\nbin_dir = "/usr/lib/cni"\n'
    )
    start("containerd", config="containerd.toml")


def start_kubelet(folder):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/plugins",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
    Path("kubelet.json").write_text(json.dumps(settings))
    places = {"root_dir": folder / "kubelet", "cert_dir": folder / "kubelet-certs"}
    start("kubelet", config="kubelet.json", kubeconfig="kubeconfig", node_ip=NODE_ADDRESS, **places)


def main(folder):
    assert os.getpid() == 1, "it must have namespaces of its own"
    os.chdir(folder)
    os.environ["KUBECONFIG"] = str(folder / "kubeconfig")
    isolate(folder)
    start_containerd(folder)
    start_control_plane(folder)
    run("ctr", "--namespace=k8s.io", "images", "import", "images.tar")
    start_kubelet(folder)
    until_it_succeeds("kubectl", "wait", "--for=condition=Ready", "--timeout=1s", f"node/{NODE}")
    print("ready", flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the containers' shims become its children
    sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
