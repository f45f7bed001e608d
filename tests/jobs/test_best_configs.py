"""Which result the service holds to be the best, among results that are made from a formula."""

import pytest

from tests.support.ended_jobs import SEARCH, tuned
from tests.support.results import curve, result_of
from tests.support.studies import definition
from tuner.core.launch import Outcome
from tuner.core.point import Point
from tuner.jobs.best_configs import all_bests, best_for, jobs_to_keep
from tuner.jobs.records import Job, StudySummary
from tuner.jobs.summaries import ranked_fields


def job_of(number, result, engine="vllm", **summary):
    said = {"folder": None, "running": False, "trials": 2, "trial_limit": 2, "standing": "", "gain": None}
    said |= {"verdict": result.verdict, "exit_status": 0, "best": "some", **ranked_fields(result)}
    study = StudySummary(model=result.model, device=result.device.model_dump(), **said | summary)
    about = {"kind": "tune", "name": "chat", "models": [result.model], "engine": engine, "state": "done"}
    return Job(id=str(number), submitted_at=0, ended_at=number + 1, studies=[study], **about)


def in_turn(*results):
    return [job_of(number, result) for number, result in enumerate(results)]


def best_of(jobs, engine=None):
    return int(best_for(jobs, jobs[0].models[0], None, None, engine).job)


@pytest.mark.parametrize(
    ("rates", "best"),
    [([2813, 930], 0), ([930, 2813], 1), ([1000, 950], 1), ([1000, 900, 810, 730], 1), ([500, 900, 400], 1)],
)
def test_the_best_is_the_latest_that_none_clearly_beats_and_no_removal_changes_it(rates, best):
    jobs = in_turn(*map(tuned, rates))
    kept = jobs_to_keep(jobs)
    assert best_of(jobs) == best_of([job for job in jobs if job.id in kept]) == best


def test_narrow_intervals_show_a_smaller_loss():
    def confirmed(rate):
        result = tuned(rate)
        best = result.best.model_copy(update={"intervals": {"throughput": (0.98 * rate, 1.02 * rate)}})
        return result.model_copy(update={"best": best})

    assert best_of(in_turn(tuned(1000), tuned(920))) == 1
    assert best_of(in_turn(confirmed(1000), confirmed(920))) == 0


def test_it_goes_by_what_is_preferred():
    def with_latency(ms):
        trials = [({}, curve((8, 1, 9000))), ({"max-num-seqs": ms}, curve((8, ms, ms)))]
        return result_of(definition(search=SEARCH, prefer="latency"), trials)

    assert best_of(in_turn(with_latency(100), with_latency(300))) == 0


def test_at_a_fixed_rate_it_goes_by_latency():
    def with_latency(ms, luck):
        metrics = {"throughput": 100 * luck, "requests_per_s": 5 * luck, "e2e_p95_ms": ms, "error_rate": 0}
        study = definition(engine={"flags": {"max-num-seqs": ms}}, workload={"request_rate": 5})
        return result_of(study, [({}, Outcome(points=[Point(request_rate=5, metrics=metrics, requests=99)]))])

    assert best_of(in_turn(with_latency(100, 0.9), with_latency(300, 1.2))) == 0


@pytest.mark.parametrize(
    "other",
    [
        {"own": {"max-model-len": 4000}},
        {"own": {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}},
        {"allow_lossy": True},
        {"slo": {"e2e_p95_ms": 500}},
        {"max_devices": 1},
    ],
)
def test_a_faster_result_for_other_needs_has_an_entry_of_its_own(other):
    jobs = in_turn(tuned(2813, **other), tuned(930))
    assert best_of(jobs) == 1
    assert len(all_bests(jobs)) == 2


def test_a_baseline_that_differs_only_in_speed_or_port_has_the_same_needs():
    assert best_of(in_turn(tuned(2813), tuned(930, own={"enforce-eager": True, "port": 9000}))) == 0


def test_a_config_that_is_measured_again_on_its_engine_counts_with_its_new_figures():
    jobs = in_turn(tuned(2813, seqs=64), tuned(900, seqs=64), tuned(930))
    assert best_of(jobs) == 2
    assert jobs_to_keep(jobs) == {"1", "2"}


def test_each_engine_keeps_its_own_best():
    jobs = [
        job_of(0, tuned(2813, seqs=64)),
        job_of(1, tuned(900, seqs=64), "next"),
        job_of(2, tuned(9), "next"),
    ]
    assert best_of(jobs) == 0
    assert best_of(jobs, "next") == 1
    assert jobs_to_keep(jobs, ["next"]) == {"0", "1"}


def test_an_unfinished_study_displaces_nothing():
    jobs = [job_of(0, tuned(930)), job_of(1, tuned(2813), verdict="unfinished", exit_status=5)]
    assert best_of(jobs) == int(best_for(jobs, jobs[0].models[0], None, "chat", None).job) == 0


@pytest.mark.parametrize(
    ("verdicts", "shown"),
    [(["regressed", "unchanged"], "unchanged"), (["regressed", "inconclusive"], "regressed")],
)
def test_only_a_retune_that_passes_clears_a_regression(verdicts, shown):
    [job] = in_turn(tuned(930))
    statuses = {"regressed": 4, "unchanged": 0, "inconclusive": 5}
    check = {"kind": "retune", "studies": [], "retuned_digest": job.studies[0].best_digest}
    retunes = [
        job.model_copy(update=check | {"ended_at": 5 + n, "verdict": each, "exit_status": statuses[each]})
        for n, each in enumerate(verdicts)
    ]
    [best] = all_bests([job, *retunes])
    assert [each.verdict for each in best.current.retunes] == [shown]
