"""The soak: whether a winner lasts under its load."""

import pytest

import tuner
from tests.support.confirmations import scripted, study, warned
from tests.support.studies import drive, result_so_far, works
from tuner.core.errors import BadInput
from tuner.core.launch import Soak
from tuner.report import phrases

DEFAULT_SOAK_S = tuner.load_spec({"model": "m"}).soak


def soaked(throughput, slowdown=None):
    return works(throughput).model_copy(update={"soak": Soak(seconds=60, slowdown=slowdown)})


def test_a_steady_config_takes_over_from_one_that_slows_down(store):
    engine = scripted(x0=[100, soaked(100)], x1=[161, soaked(54, 3)], x2=[130, soaked(130)])
    result = result_so_far(drive(study(store, soak=60), engine))
    assert result.verdict == "improved"
    assert result.best.flags == {"x": 2}
    assert warned(result, "slows down over time", "3.0x")
    assert {"x": 1} not in [each.flags for each in result.front]


def test_a_config_that_slows_down_and_still_wins_is_not_called_improved(store):
    result = result_so_far(
        drive(study(store, soak=60), scripted(x0=[100, soaked(100)], x1=[900, soaked(300, 3)], x2=[50]))
    )
    assert result.verdict == "unconfirmed"
    assert result.best.metrics["throughput"] == 300
    assert warned(result, "slows down over time")
    assert phrases.meaning(result) == "It beats the baseline, but it slows down over time."


def test_one_slow_soak_decides_nothing_but_is_named(store):
    engine = scripted(x0=[100, soaked(100)], x1=[400, soaked(280, 1.4), soaked(400)], x2=[50])
    result = result_so_far(drive(study(store, soak=60), engine))
    assert result.verdict == "improved"
    assert warned(result, "slowed down in 1 of")


def test_by_default_the_winner_is_soaked_once_for_a_minute(store):
    done, soaks, engine = (
        study(store, soak=DEFAULT_SOAK_S),
        [],
        scripted(x0=[100], x1=[300, soaked(300)], x2=[50]),
    )
    while launch := done.ask():
        soaks.append(done.assignment(launch).soak_s)
        done.tell(launch, engine(launch.config.flags))
    assert soaks == [0, 0, 0, 0, 60]


@pytest.mark.parametrize(("typed", "seconds"), [("10m", 600), (90, 90), (0, 0), (False, 0), ("off", 0)])
def test_the_soak_is_a_duration_or_off(typed, seconds):
    assert tuner.load_spec({"model": "m", "soak": typed}).soak == seconds


@pytest.mark.parametrize("typed", ["long", -5, [60]])
def test_a_soak_that_is_no_duration_is_refused(typed):
    with pytest.raises(BadInput, match="soak: expected a duration"):
        tuner.load_spec({"model": "m", "soak": typed})


@pytest.mark.parametrize(
    "load", [{"concurrency": 4, "duration": 0.3}, {"request_rate": 40, "duration": 0.3}, {"batch": 8}]
)
def test_a_server_that_turns_slow_is_caught_by_the_soak(lab, load):
    workload = {"input_tokens": 8, "output_tokens": 4, **load}
    search = {"token-ms": [25], "slows-after": [2]}
    keys = {"confirm": True, "soak": 3.5, "prefer": "latency", "budget": {"explain": 0}}
    spec = lab.spec(flags={"token-ms": 50}, search=search, workload=workload, **keys)
    out = lab.tuner("run", spec).stdout
    result = lab.result()
    assert result["verdict"] == "keep_baseline"
    assert result["best"]["trial"] == 0
    assert "Trial 1 slows down over time" in out
    spent = result["device_time"]
    assert spent["total_s"] == pytest.approx(
        sum(t["seconds"] for t in result["trials"] + result["confirmations"]), abs=0.3
    )
    assert "% confirmation" in lab.tuner("status").stdout


def test_after_one_slow_soak_the_trials_figures_are_no_longer_offered(store):
    done, engine = study(store, soak=60), scripted(x0=[100], x1=[161, soaked(54, 3)], x2=[50])
    for _ in range(5):
        launch = done.ask()
        done.tell(launch, engine(launch.config.flags))
    assert result_so_far(done).best.trial == 0
    assert warned(result_so_far(done), "The rest of the confirmation will tell")


def test_a_baseline_that_outlasts_its_finalist_keeps_its_relaunches(store):
    engine = scripted(x0=[100, 100, soaked(100)], x1=[161, soaked(54, 3)], x2=[50])
    result = result_so_far(drive(study(store, soak=60), engine))
    assert result.verdict == "keep_baseline"
    assert len(result.confirmations) == 4
    assert result.best.launches == 2


def test_a_launch_that_was_not_soaked_does_not_flatter_a_config_that_slows_down(store):
    drive(study(store), scripted(x0=[100], x1=[190], x2=[50]))
    result = result_so_far(drive(study(store, soak=60), scripted(x0=[soaked(100)], x1=[soaked(63, 3)])))
    assert result.verdict == "keep_baseline"
    assert [each.trial for each in result.front] == [0]


def test_a_longer_soak_launches_the_winner_once_more(store):
    def engine(flags):
        return soaked({None: 100, 1: 300, 2: 50}[flags.get("x")])

    counts = [
        len(drive(study(store, soak=seconds), engine).journal.launches) for seconds in (60, 60, 600, 600, 60)
    ]
    assert counts == [5, 5, 6, 6, 6]


def test_a_config_that_rescues_is_soaked_too(store):
    engine = scripted(x0=[100, "out_of_memory"], x1=[115], x2=[113])
    done = study(store, soak=60)
    while launch := done.ask():
        is_soaked, outcome = done.assignment(launch).soak_s, engine(launch.config.flags)
        done.tell(launch, outcome.model_copy(update={"soak": Soak(seconds=60)}) if is_soaked else outcome)
    result = result_so_far(done)
    assert result.verdict == "rescued"
    assert any(each.soak for each in result.confirmations if each.confirms == result.best.trial)


def test_probes_from_before_a_slowdown_do_not_count(store):
    def engine(flags, launch):
        speed, is_slow = (115, not launch.is_trial) if flags else (100, False)
        measured = soaked(speed / 2, 2) if is_slow else soaked(speed)
        return measured.model_copy(update={"probes": [] if launch.is_trial else works(speed).points})

    done = study(store, (1,), workload={}, slo={"e2e_p95_ms": 200}, soak=60)
    while launch := done.ask():
        done.tell(launch, engine(launch.config.flags, launch))
    assert result_so_far(done).verdict == "keep_baseline"
