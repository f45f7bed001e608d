"""A launch over several nodes: its layout, its ranks' commands, and which of them failed first."""

import json
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support import shapes
from tests.support.studies import GPU, definition, fails, works
from tuner import BadInput
from tuner.core.config import Config
from tuner.core.launch import fault
from tuner.core.room import has_room, most_devices
from tuner.engines.ranks import Rank
from tuner.engines.registry import ENGINES
from tuner.execution.executor import Update, WorkerLost
from tuner.models.checkpoint import from_config
from tuner.search.space import Space
from tuner.study.ranks import RankReports

RANKS = ENGINES["vllm"].ranks
TP, PP, DP = "tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"


@given(st.lists(st.integers(1, 8), min_size=1, max_size=5))
def test_the_most_devices_is_the_widest_launch_that_has_room(capacities):
    fitting = [d for d in range(1, 41) for n in range(1, 6) if has_room(capacities, d, n)]
    assert most_devices(capacities) == max(fitting)


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [
        ({TP: 8}, 1),
        ({TP: 8, PP: 2}, 2),
        ({TP: 16}, 2),
        ({TP: 4, PP: 3}, 3),
        ({DP: 16}, 2),
        ({TP: 8, DP: 4}, 4),
    ],
)
def test_a_layout_takes_the_fewest_nodes_that_keep_tensor_parallel_groups_whole(flags, nodes):
    assert RANKS.nodes(RANKS.spread(Config(flags=flags), GPU, [8] * 4)) == nodes


def test_only_the_head_of_a_pipeline_listens():
    config = Config(flags={PP: 2, "nnodes": 2, "port": 8000, "api-key": "${KEY}"})
    head, follower = (RANKS.config_of(config, Rank(number, "10.0.0.1", 29500)).flags for number in (0, 1))
    shared = {PP: 2, "nnodes": 2, "master-addr": "10.0.0.1", "master-port": 29500}
    assert head == shared | {"node-rank": 0, "port": 8000, "api-key": "${KEY}"}
    assert follower == shared | {"node-rank": 1, "headless": True}


def test_each_node_starts_its_own_data_parallel_ranks():
    flags = RANKS.config_of(Config(flags={DP: 12, "nnodes": 3}), Rank(2, "10.0.0.1", 29500)).flags
    assert flags["data-parallel-size-local"] == 4
    assert flags["data-parallel-start-rank"] == 8
    assert "nnodes" not in flags


def test_the_default_space_spans_nodes_only_where_it_may():
    checkpoint = from_config(shapes.QWEN3_235B, 0, source="folder", path="/m", revision="r")
    for max_nodes in (1, 2):
        study = definition(checkpoint=checkpoint, capacity=8, max_nodes=max_nodes, engine={"flags": {TP: 8}})
        space, rng = Space(study), random.Random(0)
        configs = [c for c in (space.config(space.draw(rng)) for _ in range(300)) if space.is_launchable(c)]
        assert {study.nodes_for(config) for config in configs} == set(range(1, max_nodes + 1))
        assert all(study.devices_for(config) <= 8 * study.nodes_for(config) for config in configs)
    spanning = [config.flags for config in configs if study.nodes_for(config) == 2]
    assert any(flags.get(PP, 1) > 1 for flags in spanning) and any(flags.get(DP, 1) > 1 for flags in spanning)


@pytest.mark.parametrize(
    ("flags", "keys", "said"),
    [
        ({TP: 8, PP: 2}, {}, "That takes 2 nodes: set max_nodes: 2"),
        ({TP: 8, PP: 2, "nnodes": 2}, {}, "runs on 2 nodes, and max_nodes allows 1"),
        ({TP: 8, PP: 2}, {"max_nodes": 2, "max_devices": 8}, "max_devices allows 8"),
        ({TP: 4, "nnodes": 3}, {"max_nodes": 3}, "3 nodes can't share equally"),
    ],
)
def test_a_baseline_without_room_is_refused(flags, keys, said):
    with pytest.raises(BadInput, match=said):
        definition(capacity=8, engine={"flags": flags}, **keys)


def test_an_engine_that_runs_on_one_node_refuses_max_nodes():
    with pytest.raises(BadInput, match="one node at a time"):
        tuner.load_spec({"model": "m.gguf", "engine": {"kind": "llama.cpp"}, "max_nodes": 2})


def test_the_head_s_command_is_imported_without_what_is_its_own():
    command = "vllm serve m -tp 8 -pp 2 --nnodes 2 --node-rank 0 --master-addr 10.0.0.1"
    text = tuner.import_spec(command)
    assert "max_nodes: 2" in text and "--node-rank, --master-addr: left out" in text
    assert "10.0.0.1" not in text


def test_plan_counts_nodes(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(shapes.DEEPSEEK_V3))
    spec = {"model": str(tmp_path), "engine": {"flags": {TP: 8, PP: 2, "max-model-len": 8192}}}
    [refused] = tuner.plan(spec, device="H100", device_count=16)
    assert not refused["fits"]
    assert refused["nodes"] == 2
    assert refused["max_nodes"] == 1
    assert any("set max_nodes: 2" in warning for warning in refused["warnings"])
    for count in (8, 16, None):
        [allowed] = tuner.plan(spec | {"max_nodes": 2}, device="H100", device_count=count)
        assert allowed["fits"]
        assert allowed["nodes"] == 2
        assert allowed["device"]["count"] == 16
    [large] = tuner.plan(spec, device="H100", device_count=16, devices_per_node=16)
    assert large["fits"]
    assert large["nodes"] == 1


class Launch:
    """Two ranks, whose clocks are hours apart. Times are seconds since it began."""

    def __init__(self, monkeypatch, *, serves=True):
        self.reports, self._now = RankReports(2, lambda line: line.replace("secret prompt", "...")), 0
        monkeypatch.setattr(time, "monotonic", lambda: self._now)
        self.say(0, 0, "running")
        self.say(1, 0, "running")
        if serves:
            self.say(0, 10, "serving")

    def say(self, rank, at, stage=None, *, log=(), outcome=None):
        self._now, own = at, at + 10_000 * (1 + rank)
        update = Update(log=list(log), stages=[(stage, own)] if stage else [], at=own, done=bool(outcome))
        self.reports.take(rank, update, outcome)
        return self.reports.outcome()


ASSERTION = ["Traceback (most recent call last):", "    assert tensors is not None", "AssertionError"]


def test_an_error_that_a_follower_survives_explains_the_head_s_death(monkeypatch):
    launch = Launch(monkeypatch)
    launch.say(0, 20.0, log=["KeyError: 'cmpl-1'"])
    launch.say(1, 20.2, log=ASSERTION)
    assert launch.say(0, 21, "failed", outcome=fails("engine_crash", "KeyError: 'cmpl-1'")) is None
    failure = launch.say(1, 22.5, "running").failure
    assert failure.kind == "engine_crash"
    assert failure.cause == "on rank 1: AssertionError: assert tensors is not None"
    assert launch.reports.culprit == 1


def test_an_error_that_it_survived_while_starting_does_not(monkeypatch):
    launch = Launch(monkeypatch, serves=False)
    launch.say(1, 5, log=["ImportError: No module named 'optional'"])
    launch.say(0, 10, "serving")
    launch.say(0, 21, "failed", outcome=fails("engine_crash", "KeyError: 'x'"))
    assert launch.say(1, 23, "running").failure.cause == "on rank 0: KeyError: 'x'"


def test_a_follower_that_runs_out_of_memory_ends_the_launch_while_the_head_waits(monkeypatch):
    launch = Launch(monkeypatch, serves=False)
    launch.say(1, 30, "failed", outcome=fails("out_of_memory", "CUDA out of memory"))
    outcome = launch.say(0, 31.5, "running")
    assert outcome.failure.kind == "out_of_memory"
    assert outcome.startup_s == 31.5


def test_a_follower_that_goes_down_with_the_head_is_not_blamed(monkeypatch):
    launch = Launch(monkeypatch)
    launch.say(0, 20, log=["KeyError: 'x'"])
    launch.say(1, 20.1, "failed", outcome=fault("engine_crash", "the engine exited with status 0"))
    failure = launch.say(0, 20.8, "failed", outcome=fails("engine_crash", "KeyError: 'x'")).failure
    assert failure.cause == "on rank 0: KeyError: 'x'"
    assert not failure.fault


def test_a_lost_node_is_a_fault_whatever_the_head_says(monkeypatch):
    launch = Launch(monkeypatch)
    launch.say(1, 19, "running")
    assert launch.say(0, 21, "failed", outcome=fails("engine_crash", "KeyError: 'x'")) is None
    launch.reports.take(1, Update(done=True, error=WorkerLost("gone")), fault("unknown", "gone"))
    assert launch.reports.outcome().failure.fault


@pytest.mark.parametrize(("follower_ends_at", "counts"), [(30.1, True), (25, False)])
def test_figures_count_only_if_every_rank_lasted(monkeypatch, follower_ends_at, counts):
    launch = Launch(monkeypatch)
    ends = [(0, 30, "measured", works()), (1, follower_ends_at, "failed", fault("engine_crash", "killed"))]
    for rank, at, stage, outcome in sorted(ends, key=lambda end: end[1]):
        last = launch.say(rank, at, stage, outcome=outcome)
    assert (last.failure is None) == counts


def test_a_follower_that_gives_up_on_a_head_that_never_got_its_devices_is_not_pruned():
    reports, gave_up = RankReports(2, str), fails("communication", "client socket has timed out")
    reports.take(1, Update(stages=[("running", 1)], at=1), None)
    reports.take(1, Update(stages=[("failed", 600)], at=600, done=True), gave_up)
    failure = reports.outcome().failure
    assert failure.kind == "device_busy"
    assert failure.fault


def test_a_pinned_number_of_nodes_holds_for_every_layout():
    engine = {"flags": {TP: 8, "nnodes": 2}, "pin": ["nnodes"]}
    study = definition(capacity=8, max_nodes=2, engine=engine, search={"flags": {TP: [4, 8]}})
    assert Space(study).config({TP: 4}).flags == {TP: 4, "nnodes": 2}


def test_a_head_with_no_ranks_of_its_own_is_given_them():
    config = Config(flags={DP: 4, "data-parallel-size-local": 0})
    assert RANKS.for_all_ranks(config) == (Config(flags={DP: 4}), ["data-parallel-size-local"])


def test_a_follower_s_error_does_not_quote_the_user_s_prompt(monkeypatch):
    launch = Launch(monkeypatch)
    launch.say(1, 20, log=["TypeError: can't take secret prompt"])
    launch.say(0, 21, "failed", outcome=fails("timeout", "it hung"))
    assert launch.say(1, 23, "running").failure.cause == "on rank 1: TypeError: can't take ..."
