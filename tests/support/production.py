"""Seeded production traffic, and the metrics that vLLM would keep of it."""

import contextlib
import math
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np

from tests.support.lab import free_port, wait_until
from tests.support.programs import installed
from tuner.production.histogram import Histogram
from tuner.production.observed import Observed
from tuner.production.rates import Rates

TOKENS = [*(digit * 10**power for power in range(5) for digit in (1, 2, 5)), math.inf]
SECONDS = [0.02, 0.04, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, math.inf]


@dataclass
class Served:
    """One replica's requests."""

    times: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    ttfts: np.ndarray
    hits: np.ndarray


def served(rng, seconds, rate, *, inputs=900, outputs=200, spread=0.8, hit_rate=0.4, ttft_s=0.2):
    """`rate` is a number, or a function of the time."""
    rates = np.broadcast_to(rate(np.arange(seconds)) if callable(rate) else rate, seconds)
    times = np.repeat(np.arange(seconds), rng.poisson(rates)).astype(float)
    times = np.sort(times + rng.random(len(times)))

    def around(mean, sigma):
        return rng.lognormal(math.log(mean) - sigma**2 / 2, sigma, len(times))

    read, written = (np.maximum(1, around(mean, spread).round()) for mean in (inputs, outputs))
    hits = read * (rng.random(len(times)) < hit_rate)
    return Served(times, read, written, around(ttft_s, 0.5), hits)


def observed_of(replicas, seconds, scrape_s=30):
    """Through the buckets and counters of vLLM, with no server between."""

    def histogram(name, bounds):
        values = np.concatenate([getattr(each, name) for each in replicas])
        return Histogram.of_cumulative({bound: (values <= bound).sum() for bound in bounds}, values.sum())

    scrapes = np.arange(0, seconds + 1, scrape_s, dtype=float)
    counters = ([np.column_stack([scrapes, np.searchsorted(each.times, scrapes)])] for each in replicas)
    inputs = histogram("inputs", TOKENS)
    hit_rate = sum(each.hits.sum() for each in replicas) / inputs.total
    latencies = {"ttft": histogram("ttfts", SECONDS)}
    return Observed(Rates.of_counters(counters), inputs, histogram("outputs", TOKENS), latencies, hit_rate)


def series_of(replica, scrapes, restarts=(), cache="prefix_cache"):
    """Each as its name, its bucket if any, and its value at each of `scrapes`."""
    started = np.array([max([0, *(at for at in restarts if at <= now)]) for now in scrapes])
    first, end = np.searchsorted(replica.times, started), np.searchsorted(replica.times, scrapes)

    def so_far(amounts):
        totals = np.concatenate([[0], np.cumsum(amounts)])
        return totals[end] - totals[first]

    histograms = {
        "request_prompt_tokens": (replica.inputs, TOKENS),
        "request_generation_tokens": (replica.outputs, TOKENS),
        "time_to_first_token_seconds": (replica.ttfts, SECONDS),
    }
    for name, (values, bounds) in histograms.items():
        for bound in bounds:
            yield f"{name}_bucket", "+Inf" if bound == math.inf else float(bound), so_far(values <= bound)
        yield f"{name}_count", None, so_far(np.ones(len(values)))
        yield f"{name}_sum", None, so_far(values)
    yield f"{cache}_queries_total", None, so_far(replica.inputs)
    yield f"{cache}_hits_total", None, so_far(replica.hits)


def line_of(name, bound, labels):
    pairs = labels | ({"le": bound} if bound else {})
    escaped = {key: str(value).replace("\\", "\\\\").replace('"', '\\"') for key, value in pairs.items()}
    return f"vllm:{name}{{" + ",".join(f'{key}="{value}"' for key, value in escaped.items()) + "}"


@contextlib.contextmanager
def prometheus(folder, *, history=None, config="{}", sub_path=""):
    """Debian's, on loopback. `history` is a file of OpenMetrics that it starts with."""
    program, data = installed("prometheus", "prometheus"), folder / "prometheus"
    if history:
        fill = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=72h", history, data]
        subprocess.run([installed("promtool", "promtool"), *fill], check=True, capture_output=True)
    (folder / "prometheus.yaml").write_text(config)
    url = f"http://{(address := f'127.0.0.1:{free_port()}')}{sub_path}"
    options = {"config.file": folder / "prometheus.yaml", "storage.tsdb.path": data}
    options |= {"web.listen-address": address, "web.external-url": url}

    def is_ready():
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"{url}/-/ready", trust_env=False).is_success

    with subprocess.Popen(
        [program, *(f"--{k}={v}" for k, v in options.items())], stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(is_ready)
            yield url
        finally:
            server.terminate()


@contextlib.contextmanager
def answering(answer):
    """A server on loopback. `answer` gets a path and the headers, and gives a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = answer(self.path, self.headers)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
