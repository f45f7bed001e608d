"""Whatever a study writes, at any moment, loads again."""

import random
from pathlib import Path

import pytest

import tuner
from tests.support.studies import CHECKPOINT, definition, fails, judged, point
from tuner.core.accepted import Accepted
from tuner.core.launch import Outcome, Stop, fault
from tuner.core.quality_sample import QualitySample
from tuner.results.reading import result_in
from tuner.storage.definition import Predecessor
from tuner.study.experiments.study import Study

FAILURES = [fails("out_of_memory"), fails("engine_crash"), fails("bad_output"), fault("unknown", "lost")]
STOPS = [Stop(reason="interrupted", message="it was interrupted"), Stop(reason="time", message="time is up")]


def edited_spec(rng):
    """None of these edits starts another study."""
    return definition(
        gated=True,
        quality=rng.choice([{"command": "score"}, {"command": "score more", "max_drop": 0.2}]),
        others={"acme/awq": CHECKPOINT.model_copy(update={"revision": "def"})},
        search={"model": ["acme/awq"], "flags": {"dtype": [None, "float16"], "x": rng.choice([[1], [2]])}},
        sampler="random",
        confirm=rng.random() < 0.5,
        workload={"concurrency": [1, 4]},
        slo=rng.choice([{}, {"e2e_p95_ms": 150}, {"e2e_p95_ms": 1}]),
        prefer=rng.choice(["throughput", "latency"]),
    )


def as_a_retune(rng, study):
    sample = QualitySample(basis=study.gate.basis, number=0.8)
    predecessor = Predecessor(
        digest="d",
        fingerprint="f",
        engine_version="0.9",
        own=study.baseline,
        quality=rng.choice([None, sample]),
        accepted=Accepted(capacity_ratio=0.97, quality=sample),
        check=rng.choice(["unchanged", "regressed"]),
    )
    return study.model_copy(update={"predecessor": predecessor})


def outcome_of(rng, assignment):
    if rng.random() < 0.15:
        return rng.choice(FAILURES)
    speed, errors = rng.choice([100, 100, 300]), rng.choice([0, 0, 0, 0.5])
    users = [load.concurrency for load in assignment.levels]
    points = [point(speed * n**0.5, 100 * n**0.5, n, error_rate=errors) for n in users]
    score = rng.choice([{"number": 0.8}] * 4 + [{"number": 0.7}, {"error": "it hung"}])
    sample = assignment.quality and QualitySample(basis=assignment.quality.basis, **score)
    return Outcome(points=points, quality_sample=sample)


def moments(rng, store):
    """The results of three runs of one study. A run may be stopped, or killed in a launch."""
    is_a_retune = rng.random() < 0.3
    for _ in range(3):
        spec = edited_spec(rng)
        study, running = Study(as_a_retune(rng, spec) if is_a_retune else spec, store), []
        yield study.verdict()
        while not study.journal.stop and rng.random() > 0.04:
            if len(running) < 2 and (launch := study.ask()):
                running.append((launch, study.assignment(launch)))
            elif running:
                launch, assignment = running.pop(rng.randrange(len(running)))
                study.tell(launch, outcome_of(rng, assignment))
            yield study.verdict()
        if rng.random() < 0.5:
            study.journal.end(rng.choice(STOPS))
        yield judged(
            study.definition, [each.abandoned() for each in study.journal.launches], study.journal.stop
        )


@pytest.mark.parametrize("seed", range(12))
def test_a_result_loads_again_at_every_moment_of_its_study(seed, store):
    for result in moments(random.Random(seed), store):
        text = result.model_dump_json()
        assert result_in(text.encode(), "result.json").model_dump_json() == text


def test_a_result_that_an_earlier_release_scored_again_opens():
    result = tuner.load_result((Path(__file__).parents[1] / "stored") / "rescored")
    assert [(each.purpose, each.points) for each in result.confirmations] == [("quality", [])] * 2
    assert "model: acme/awq" in tuner.export_point(result)
