"""`capture` on a real Prometheus that was given a history, and on a /metrics page."""

import itertools
import time

import httpx
import numpy as np
import pytest

import tuner
from tests.support.production import answering, line_of, prometheus, series_of, served
from tuner.workload.files.trace_file import read_trace

HOURS, SCRAPE_S = 14, 60
ODD = 'a "quoted"} model\\'


def rate(at):
    return np.where((at > 20_000) & (at < 21_000), 1.5, 0.5)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """One replica of `chat` restarts, and the other is an older vLLM that was not scraped for an hour."""
    rng, folder, seconds = np.random.default_rng(0), tmp_path_factory.mktemp("kept"), HOURS * 3600
    start, every = int(time.time()) - seconds - 60, np.arange(0, seconds, SCRAPE_S)
    replicas = [
        (
            {"model_name": "acme/chat", "pod": "a"},
            served(rng, seconds, rate),
            every,
            [30_030],
            "prefix_cache",
        ),
        (
            {"model_name": "acme/chat", "pod": "b"},
            served(rng, seconds, rate),
            every[(every < 7200) | (every > 10_800)],
            [],
            "gpu_prefix_cache",
        ),
        (
            {"model_name": ODD, "pod": "c"},
            served(rng, seconds, 0.1, inputs=50),
            every[::3],
            [],
            "prefix_cache",
        ),
    ]
    with (folder / "history").open("w") as file:
        for labels, replica, scrapes, restarts, cache in replicas:
            for name, bound, values in series_of(replica, scrapes, restarts, cache):
                series = line_of(name, bound, labels)
                file.writelines(
                    f"{series} {value} {start + at}\n" for at, value in zip(scrapes, values, strict=True)
                )
        file.write("# EOF\n")
    with prometheus(folder, history=folder / "history", sub_path="/watch") as url:
        yield url


@pytest.mark.slow
@pytest.mark.xdist_group("prometheus")
class TestPrometheus:
    def test_replicas_are_summed_and_given_for_one(self, url, tmp_path):
        found = tuner.capture(f"{url}/graph?g0.expr=up", tmp_path / "t.jsonl", model="chat")
        assert (found.model, found.replicas) == ("acme/chat", 2)
        figures = (found.rate, found.input_tokens, found.output_tokens, found.prefix_hit_rate)
        assert figures == pytest.approx((0.52, 900, 200, 0.4), rel=0.03)
        assert found.peak_rate == pytest.approx(1.6, rel=0.1)
        assert found.latencies == pytest.approx({"ttft_p95_ms": 450}, rel=0.1)
        assert "For 154h" in found.notes[0]
        whole = read_trace(tmp_path / "t.jsonl").trace
        assert (whole.rate, whole.input_tokens, whole.shared_prefix) == pytest.approx(
            (0.52, 900, 0.4), rel=0.03
        )

    def test_a_model_is_chosen_by_its_name_or_a_label(self, url, tmp_path):
        for chosen in ({"model": ODD}, {"labels": {"pod": "c"}}):
            assert tuner.capture(url, tmp_path / "t.jsonl", window="8h", **chosen).input_tokens in range(
                47, 54
            )
        for chosen, said in (
            ({}, "several models"),
            ({"model": "x"}, "no metrics"),
            ({"labels": {"pod": '"} or up{'}}, "labels"),
        ):
            with pytest.raises(tuner.BadInput, match=said):
                tuner.capture(url, tmp_path / "t.jsonl", **chosen)

    def test_without_its_sub_path_that_is_asked_for(self, url, tmp_path):
        with pytest.raises(tuner.BadInput, match="any sub-path"):
            tuner.capture(url.removesuffix("/watch"), tmp_path / "t.jsonl")

    def test_its_token_is_sent_and_never_shown(self, url, lab):
        def guarded(path, headers):
            if headers["Authorization"] != "Bearer open-sesame":
                return 401, ""
            answer = httpx.get(url + path, trust_env=False)
            return answer.status_code, answer.text

        with answering(guarded) as front:
            words = ["-o", "t.jsonl", "--model", "acme/chat", "--window", "1h"]
            refused = lab.tuner("capture", front.replace("//", "//me:hunter2@"), *words, expect=2).stderr
            lab.env["PROMETHEUS_TOKEN"] = "open-sesame\n"
            said = lab.tuner("capture", front, *words).stdout
        assert "PROMETHEUS_TOKEN" in refused and "hunter2" not in refused
        assert "on 2 replicas" in said and "sesame" not in said


def page_of(replica, at, started=0):
    lines = [
        f"{line_of(name, bound, {'model_name': 'm'})} {value[0]}"
        for name, bound, value in series_of(replica, [at])
    ]
    return "\n".join([*lines, f"process_start_time_seconds {started}", ""])


def test_a_service_before_two_replicas_is_watched(tmp_path):
    """Each reading is 100 s further into their traffic, and one replica has run for much longer."""
    rng, readings = np.random.default_rng(0), itertools.count()
    replicas = [served(rng, 5000, 2) for _ in range(2)]

    def answer(path, headers):
        if path == "/version":
            return 200, '{"version": "0.36.0"}'
        own = (number := next(readings)) % 2
        return (503, "") if number == 4 else (200, page_of(replicas[own], 100 * number + 3000 * own, own))

    with answering(answer) as url:
        found = tuner.capture(f"{url}/metrics", tmp_path / "t.jsonl", window=2)
    assert (found.engine_version, found.replicas > 1.5) == ("0.36.0", True)
    assert found.requests < 2 * 2 * 100 * next(readings)
    assert (found.input_tokens, found.prefix_hit_rate) == pytest.approx((900, 0.4), rel=0.15)


def test_an_idle_or_absent_server_writes_nothing(tmp_path):
    page = page_of(served(np.random.default_rng(0), 100, 2), 50)
    with (
        answering(lambda path, headers: (200, page)) as url,
        pytest.raises(tuner.TunerError, match="no request"),
    ):
        tuner.capture(url, tmp_path / "t.jsonl", window=0.3)
    with pytest.raises(tuner.MachineFault, match="does not answer"):
        tuner.capture(url, tmp_path / "t.jsonl")
    assert not list(tmp_path.iterdir())
