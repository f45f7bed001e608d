"""A runtime that is written here alone, with no process and no lock, goes through a whole launch."""

import contextlib
import fcntl
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from tests.support.lab import make_model
from tests.support.launch_requests import launch_request
from tuner.core.channel import Channel
from tuner.core.errors import Cancelled
from tuner.devices.device import Device, DeviceKind
from tuner.engines.build import Build, Image
from tuner.execution.launch import run_launch
from tuner.runtimes.container.runtimes import CONTAINER_RUNTIMES
from tuner.runtimes.runtime import Activity, Address, DevicesBusy, Exit
from tuner.spec.container import ContainerSection

CARD = Device(kind=DeviceKind(vendor="nvidia", name="Toy", memory_gib=8), index=7, uid="toy")
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" and self.server.toy.is_up else 404)
        self.end_headers()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not self.server.toy.takes_request():
            return
        tokens = request["max_tokens"]
        events = [{"choices": [{"text": "x"}]} for _ in range(tokens)]
        events[-1]["choices"][0]["finish_reason"] = "length"
        usage = {"prompt_tokens": len(request["prompt"]), "completion_tokens": tokens}
        events.append({"choices": [], "usage": usage})
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # the end of a level cuts requests
            for event in [*map(json.dumps, events), "[DONE]"]:
                self.wfile.write(f"data: {event}\n\n".encode())

    def log_message(self, *_):
        pass


class ToyServer:
    """It serves, unless it is given an `ending`, or `hangs`. Those come at once, or `under_load`."""

    node = None

    def __init__(self, on_line, *, ending=None, last_words="", hangs=False, under_load=False):
        self._on_line = on_line
        self._planned_ending = ending
        self._last_words = last_words
        self._misbehaves = hangs or ending is not None
        self._ending = None
        self._is_idle = False
        self.stopped = threading.Event()
        self.is_up = under_load or not self._misbehaves
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.toy = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        on_line("INFO GPU KV cache size: 12,345 tokens")
        if not self.is_up:
            self._misbehave()

    def takes_request(self):
        if self._misbehaves:
            self._misbehave()
            self.stopped.wait()
        return not self._misbehaves

    def _misbehave(self):
        self._on_line(self._last_words)
        self._ending = self._planned_ending
        self._is_idle = True

    def exit(self):
        return self._ending

    def dead_process(self):
        return None

    def activity(self):
        return Activity() if self._is_idle else None

    def on_ready(self):
        pass

    def stop(self, *, quickly=False):
        self.stopped.set()
        self._http.shutdown()
        self._http.server_close()
        return self._ending or Exit(0)


class ToyRuntime:
    """It is its own claim. As in a Pod, the address that the engine is given is not its server's URL."""

    is_isolated = True
    devices = (CARD,)
    address = Address("0.0.0.0", 8000, "192.0.2.7", "toy0")
    cache_folder = "/toy/cache"
    client_processes = 1

    def __init__(self):
        self.behaviour = {}
        self.has_devices = True
        self.frees_memory = True
        self.is_claimed = False
        self.is_cache_kept = False
        self.server = None

    def pinned_to(self, found):
        return self

    def path_inside(self, path):
        return "/toy/model"

    @contextlib.contextmanager
    def claim(self, channel, request):
        if not self.has_devices:
            raise DevicesBusy("no toy is free")
        self.is_claimed = True
        try:
            yield self
        finally:
            self.is_claimed = False

    def start(self, command, environ, on_line):
        self.command = command
        self.server = ToyServer(on_line, **self.behaviour)
        return self.server

    def apart_from_engine(self):
        return contextlib.nullcontext()

    def keep_cache(self, *, only_if_quiet=False):
        self.is_cache_kept = True

    def wait_until_freed(self):
        return self.frees_memory


@pytest.fixture
def toy(monkeypatch):
    runtime = ToyRuntime()
    monkeypatch.setitem(CONTAINER_RUNTIMES, "toy", lambda *_: runtime)
    yield runtime
    assert not runtime.is_claimed
    assert runtime.server is None or runtime.server.stopped.is_set()


@pytest.fixture
def launch(toy, tmp_path, monkeypatch):
    def touch_the_host(*_, **__):
        raise AssertionError("only a runtime may start a process, look at one or take a lock")

    def run(channel=None, **changes):
        image = Image(name="toy:1", digest="sha256:1", runtime="toy", container=ContainerSection())
        build = Build(command=["vllm", "serve"], version="0", image=image)
        request = launch_request(make_model(tmp_path), {}, build=build, candidates=[CARD], **changes)
        with monkeypatch.context() as patch:
            for module, name in ((subprocess, "Popen"), (psutil, "Process"), (fcntl, "flock")):
                patch.setattr(module, name, touch_the_host)
            return run_launch(channel or Channel({}), request)

    return run


def test_it_is_measured_at_its_servers_url(launch, toy):
    outcome = launch()
    assert outcome.failure is None
    assert [point.concurrency for point in outcome.points] == [1, 2]
    assert all(point.metrics["throughput"] > 0 for point in outcome.points)
    assert outcome.devices == [CARD.index]
    assert outcome.kv_cache_tokens == 12345
    assert toy.is_cache_kept


def test_the_command_is_built_from_what_the_runtime_gives(launch, toy):
    launch(levels=(1,))
    words, env = " ".join(toy.command.argv), toy.command.env
    assert words.startswith("vllm serve /toy/model ")
    assert "--host 0.0.0.0 --port 8000" in words
    assert env["VLLM_HOST_IP"] == "192.0.2.7"
    assert env["NCCL_SOCKET_IFNAME"] == "toy0"
    assert env["VLLM_CACHE_ROOT"] == "/toy/cache/vllm"
    assert "127.0.0.1" not in words + str(env)


@pytest.mark.parametrize("under_load", [False, True])
@pytest.mark.parametrize(
    ("behaviour", "kind", "is_fault"),
    [
        ({"ending": Exit(1), "last_words": OUT_OF_MEMORY}, "out_of_memory", False),
        ({"ending": Exit(137, hit_memory_limit=True)}, "host_out_of_memory", False),
        ({"ending": Exit(evicted="its toy was wanted elsewhere")}, "device_busy", True),
        ({"ending": Exit(lost="its toy was taken away")}, "engine_crash", True),
    ],
)
def test_its_death_has_a_kind(launch, toy, behaviour, under_load, kind, is_fault):
    toy.behaviour = behaviour | {"under_load": under_load}
    failure = launch().failure
    assert failure.kind == kind
    assert failure.fault == is_fault


@pytest.mark.parametrize(("under_load", "missing"), [(False, "printed nothing"), (True, "sent no token")])
def test_it_times_out_when_it_hangs(launch, toy, under_load, missing):
    toy.behaviour = {"hangs": True, "under_load": under_load}
    failure = launch(stall_timeout_s=1).failure
    assert failure.kind == "timeout"
    assert missing in failure.cause
    assert toy.is_cache_kept == under_load


def test_devices_that_it_cannot_claim_are_a_fault(launch, toy):
    toy.has_devices = False
    failure = launch().failure
    assert failure.kind == "device_busy"
    assert failure.fault
    assert toy.server is None


def test_running_out_of_memory_is_a_fault_if_that_memory_stays_taken(launch, toy):
    toy.behaviour = {"ending": Exit(1), "last_words": OUT_OF_MEMORY}
    toy.frees_memory = False
    failure = launch().failure
    assert failure.kind == "device_busy"
    assert failure.fault


def test_a_cancelled_launch_stops_its_server(launch, toy):
    toy.behaviour = {"hangs": True}
    channel = Channel({})
    channel.cancelled.set()
    with pytest.raises(Cancelled):
        launch(channel)
    assert toy.server.stopped.is_set()
