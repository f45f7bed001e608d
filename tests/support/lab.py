"""A folder in which a test runs the real command line, and looks at what it left."""

import contextlib
import ctypes
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import yaml

from tests.support.forked import Fork

STAND_IN = [sys.executable, "-S", str(Path(__file__).with_name("stand_in.py")), "serve"]
TUNER = [sys.executable, "-m", "tuner"]
NVML = "libnvidia-ml.so.1"


def wait_until(condition, timeout_s=90, every_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every_s)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def make_model(folder, **config):
    folder.mkdir(parents=True, exist_ok=True)
    shape = {"vocab_size": 1000, "max_position_embeddings": 4096, "num_attention_heads": 8}
    (folder / "config.json").write_text(json.dumps(shape | config))
    (folder / "model.safetensors").write_bytes(b"weights")
    return folder


def mount_read_only():
    """Makes this process's folder read-only, to it alone. Permissions would not bind root."""
    folder, new_user_and_mount_namespaces = os.getcwd(), 0x10020000
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    assert ctypes.CDLL(None).unshare(new_user_and_mount_namespaces) == 0
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    subprocess.run(["mount", "--bind", folder, folder], check=True)
    subprocess.run(["mount", "-o", "remount,bind,ro", folder], check=True)
    os.chdir(folder)


class Lab:
    def __init__(self, folder, *, uses_real_cache=False):
        self.folder = folder
        self.model = make_model(folder / "tiny")
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TUNER_", "VLLM_", "GITHUB_"))
        }
        self.env |= {"STAND_IN_DIR": str(folder), "TUNER_LOCK_DIR": str(folder / "locks")}
        if not uses_real_cache:
            self.env |= {"TUNER_CACHE": str(folder / "cache"), "TUNER_EXECUTOR": "in-process"}
        self._started = []

    def on_ray(self):
        self.env.pop("TUNER_EXECUTOR", None)
        return self

    def with_exact_figures(self):
        """For commands that run in process. See `exact_figures`."""
        self.env["LAB_EXACT_FIGURES"] = "1"
        return self

    def spec(self, name="job", *, flags=None, search=None, engine=None, **rest):
        content = {
            "model": str(self.model),
            "device": "cpu",
            "engine": {"command": STAND_IN, "flags": flags or {}, **(engine or {})},
            "search": {"flags": search or {}},
            "workload": {"input_tokens": 8, "output_tokens": 4, "concurrency": [1, 4], "duration": 0.15},
            "confirm": False,
            "soak": 0,
            **rest,
        }
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(content, sort_keys=False))
        return path

    def build(self, name, **traits):
        """The command of a stand-in with these traits."""
        script = self.folder / name
        variable = f"STAND_IN_BUILD={shlex.quote(json.dumps(traits))}"
        script.write_text(f'#!/bin/sh\n{variable} exec {shlex.join(STAND_IN[:-1])} "$@"\n')
        script.chmod(0o755)
        return f"{script} serve"

    def start(self, *arguments, command=TUNER, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        words = [*command, *map(str, arguments)]
        process = subprocess.Popen(words, env=self.env, cwd=self.folder, start_new_session=True, **streams)
        self._started.append(process)
        return process

    def fork(self, *arguments, **options):
        """As `start`, but without an interpreter's start-up wherever that changes nothing."""
        uses_ray = "TUNER_EXECUTOR" not in self.env or "RAY_AUTH_MODE" in self.env
        if uses_ray or "command" in options:  # Ray reads its variables only as it is imported
            return self.start(*arguments, **options)
        if "STAND_IN_GPUS" in self.env:  # and the dynamic loader only as a process starts
            options["preexec_fn"] = partial(ctypes.CDLL, f"{self.env['LD_LIBRARY_PATH']}/{NVML}")
        self._started.append(Fork(arguments, self.env, self.folder, **options))
        return self._started[-1]

    def tuner(self, *arguments, expect=0, **options):
        process = self.fork(*arguments, **options)
        out, err = process.communicate()
        done = subprocess.CompletedProcess(arguments, process.returncode, out, err)
        assert done.returncode == expect, f"{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr
        return done

    @contextlib.contextmanager
    def cluster(self, *nodes):
        """Each node is its options. The process that holds them has the `address` and their `home`."""
        self.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
        script = Path(__file__).with_name("cluster.py")
        with tempfile.TemporaryDirectory(dir="/tmp") as home:
            streams = {"stdin": subprocess.PIPE, "stderr": None}
            holder = self.start(script, home, *map(json.dumps, nodes), command=[sys.executable], **streams)
            holder.address, holder.home = holder.stdout.readline().strip(), home
            try:
                yield holder
                assert holder.poll() is None
            finally:
                holder.communicate()
                self._started.remove(holder)

    def notes(self, name="launches"):
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def reports(self, name="job", folder="*"):
        [found] = (self.folder / "reports" / name).glob(folder)
        return found

    def result(self, name="job", folder="*"):
        return json.loads((self.reports(name, folder) / "result.json").read_text())

    def states(self, name="job"):
        return [trial["state"] for trial in self.result(name)["trials"]]

    def optuna_studies(self, name="job"):
        import optuna

        url = f"sqlite:///{self.folder}/trials/{name}/study.db"
        return [optuna.load_study(study_name=each, storage=url) for each in optuna.get_all_study_names(url)]

    def processes(self, called=""):
        """All that this lab started, known by their cwd: Ray and vLLM overwrite their environment.

        Any may end at any moment, so read their names from `info`. `called` is in the command's first words.
        """
        return [
            process
            for process in psutil.process_iter(["cwd", "name", "cmdline"], ad_value="")
            if Path(process.info["cwd"]).is_relative_to(self.folder) and process.pid != os.getpid()
            if called in " ".join(process.info["cmdline"][:4])
        ]

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()


def build_library(source, library):
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, source]
    subprocess.run(command, check=True)


def build_nvml(folder):
    build_library(Path(__file__).with_name("nvml.c"), folder / NVML)
    return folder


def pretend_gpus(lab, library_folder, *cards):
    (lab.folder / "gpus").write_text("".join(f"{card}\n" for card in cards))
    lab.env.pop("CUDA_VISIBLE_DEVICES", None)
    lab.env |= {"STAND_IN_GPUS": str(lab.folder / "gpus"), "LD_LIBRARY_PATH": str(library_folder)}
