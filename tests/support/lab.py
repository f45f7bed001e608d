"""A folder in which a test runs the real command line, and looks at what it left."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
import psutil
import yaml

from tests.support.forked import run_forked

STAND_IN = [sys.executable, "-S", str(Path(__file__).with_name("stand_in.py")), "serve"]
TUNER = [sys.executable, "-m", "tuner"]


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

    def spec(self, name="job", *, flags=None, search=None, engine=None, **rest):
        content = {
            "model": str(self.model),
            "device": "cpu",
            "engine": {"command": STAND_IN, "flags": flags or {}, **(engine or {})},
            "search": {"flags": search or {}},
            "workload": {"input_tokens": 8, "output_tokens": 4, "concurrency": [1, 4], "duration": 0.15},
            "confirm": False,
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

    def tuner(self, *arguments, expect=0, **options):
        # Ray and the dynamic loader read their variables only as a process starts.
        if (
            options
            or "TUNER_EXECUTOR" not in self.env
            or {"RAY_AUTH_MODE", "STAND_IN_GPUS"} & self.env.keys()
        ):
            process = self.start(*arguments, **options)
            out, err = process.communicate()
            done = subprocess.CompletedProcess(arguments, process.returncode, out, err)
        else:
            done = run_forked(list(map(str, arguments)), self.env, self.folder)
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
        url = f"sqlite:///{self.folder}/trials/{name}/study.db"
        return [optuna.load_study(study_name=each, storage=url) for each in optuna.get_all_study_names(url)]

    def processes(self):
        """All that this lab started, known by their cwd: Ray and vLLM overwrite their environment."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.folder) and process.pid != os.getpid():
                    found.append(process)
        return found

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()


def pretend_gpus(lab, library_folder, *cards):
    (lab.folder / "gpus").write_text("".join(f"{card}\n" for card in cards))
    lab.env.pop("CUDA_VISIBLE_DEVICES", None)
    lab.env |= {"STAND_IN_GPUS": str(lab.folder / "gpus"), "LD_LIBRARY_PATH": str(library_folder)}
