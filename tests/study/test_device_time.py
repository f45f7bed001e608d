"""What a night costs, what is spared, and the soak."""

import math
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from benchmarks.device_time import versions
from benchmarks.device_time.night import Night
from benchmarks.device_time.server import Clock
from benchmarks.search.runs import NoStore
from tests.comparison.test_bad_nights import warned
from tests.comparison.test_confirmation import result_of, scripted, study
from tests.support.confirmations import simulate_an_edge
from tests.support.studies import definition, drive, fails, point, works
from tuner.comparison.noise import Noise
from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.core.launch import Launch, Outcome, Soak, fault
from tuner.core.point import Load
from tuner.load.curve import COARSE, BackingOff, FixedLevels, LoadSearch
from tuner.load.length import Length
from tuner.load.sender import Report, Traffic, ramp_share
from tuner.load.steadiness import change_of_pace, slowdown_in
from tuner.load.stream import Reply
from tuner.load.window import Window
from tuner.report import phrases
from tuner.storage.definition import StoredStudy
from tuner.study.durations import device_time
from tuner.study.experiments.study import Study
from tuner.study.stored import with_earlier_noise
from tuner.workload.prompts import PromptPlan

DEFAULT_SOAK_S = tuner.load_spec({"model": "m"}).soak


def test_device_time_counts_each_launch_by_its_devices():
    def launch(purpose, held, outcome, devices=1):
        config = Config(flags={"n": devices})
        return Launch(
            number=0, purpose=purpose, config=config, started_at=10, ended_at=10 + held, outcome=outcome
        )

    launches = [
        launch("baseline", 105, Outcome(startup_s=60, load_s=40), devices=2),
        launch("search", 32, fails("out_of_memory").model_copy(update={"startup_s": 30})),
        launch("search", 7, fault("unknown", "lost")),
        launch("confirmation", 91, Outcome(startup_s=60, load_s=30)),
        Launch(number=0, purpose="search", config=Config(), started_at=0),
    ]
    spent = device_time(launches, lambda config: config.flags["n"])
    assert (spent.startup_s, spent.load_s, spent.confirmation_s, spent.idle_s, spent.total_s) == (
        150,
        80,
        90,
        20,
        340,
    )


def level(monkeypatch, length, users, lifetime):
    """How long it takes, and its window. `lifetime` gives each request's seconds."""
    window, now = Window(Traffic(None, PromptPlan(), 0, "", users=users), length), 0.0
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    running = [(0.0, 0.01 + lifetime() * ramp_share(user, users)) for user in range(users)]
    while True:
        now += 0.05
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        replies = [Reply(sent, due, first_at=due) for sent, due in running if due <= now]
        running = [(due, due + lifetime()) if due <= now else (sent, due) for sent, due in running]
        sent = [sent for sent, _ in running]
        if window.take([Report(replies=replies, in_flight=sent, ramping=sent.count(0.0))]):
            return now, window


@pytest.mark.parametrize("users", [1, 4, 64])
def test_a_brief_level_takes_at_most_three_lifetimes(monkeypatch, users):
    brief, window = level(monkeypatch, Length(is_brief=True), users, lambda: 5)
    assert brief < 15 < level(monkeypatch, Length(), users, lambda: 5)[0]
    assert len(window.replies) >= max(2, users / 2)
    assert {round(reply.lifetime, 6) for reply in window.replies} == {5}


def test_a_brief_level_goes_on_while_it_is_imprecise_unless_the_slo_is_plainly_broken(monkeypatch):
    def seconds(**limits):
        rng = random.Random(0)
        return level(monkeypatch, Length(is_brief=True, limits=limits), 8, lambda: rng.uniform(2, 8))[0]

    assert seconds(e2e_p95_ms=1000) < 0.75 * seconds(e2e_p95_ms=9000)


def test_the_users_own_duration_is_kept_in_a_brief_level(monkeypatch):
    assert level(monkeypatch, Length(30, is_brief=True), 4, lambda: 1)[1].seconds >= 30


def sent_in_turn(lifetime, seconds=45):
    replies = [Reply(0, lifetime(0))]
    while (now := replies[-1].ended_at) < seconds:
        replies.append(Reply(now, now + lifetime(now)))
    return replies


def test_a_slowdown_inside_a_window_is_seen():
    replies = sent_in_turn(lambda now: 2 if now < 30 else 6)
    assert change_of_pace(replies, 0.5, at_a_rate=False) > 1.3
    assert change_of_pace(sent_in_turn(lambda now: 2 if now < 30 else 6, 60), 0.25, at_a_rate=False) == 3


def test_requests_of_very_different_lengths_are_seldom_taken_for_a_slowdown():
    rngs = map(random.Random, range(200))
    windows = (sent_in_turn(lambda _, rng=rng: rng.lognormvariate(0, 0.8), 60) for rng in rngs)
    assert sum(change_of_pace(each, 0.25, at_a_rate=False) is not None for each in windows) <= 4


def followed(plan, users_to_point):
    curve = []
    while load := plan.next(curve):
        curve.append(users_to_point(load.concurrency))
    return [each.concurrency for each in curve]


@given(st.integers(1, 2000), st.floats(0.7, 1.3))
def test_backing_off_ends_at_a_load_that_holds_with_a_margin(edge, luck):
    loads = followed(
        BackingOff(Load(concurrency=edge), {"e2e_p95_ms": edge}), lambda n: point(n, n * luck, n)
    )
    assert (loads[0], loads) == (edge, sorted(set(loads), reverse=True))
    assert loads[-1] == 1 or loads[-1] * luck <= 0.94 * edge
    assert all(load * luck > 0.94 * edge for load in loads[:-1])


def test_an_edge_is_narrowed_only_for_a_config_that_may_lead():
    def loads(to_beat):
        search = LoadSearch({"e2e_p95_ms": 100}, 70, COARSE, with_single_user=False, to_beat=to_beat)
        return followed(search, lambda n: point(math.sqrt(n), n, n))

    assert len(loads(to_beat=50)) == 2
    assert max(load for load in loads(to_beat=9) if load <= 100) >= 95


def soaked(throughput, slowdown=None):
    return works(throughput).model_copy(update={"soak": Soak(seconds=60, slowdown=slowdown)})


def test_a_steady_config_takes_over_from_one_that_slows_down(store):
    engine = scripted(x0=[100, soaked(100)], x1=[161, soaked(54, 3)], x2=[130, soaked(130)])
    result = result_of(drive(study(store, soak=60), engine))
    assert (result.verdict, result.best.flags) == ("improved", {"x": 2})
    assert warned(result, "slows down over time", "3.0x")
    assert {"x": 1} not in [each.flags for each in result.front]


def test_a_config_that_slows_down_and_still_wins_is_not_called_improved(store):
    result = result_of(
        drive(study(store, soak=60), scripted(x0=[100, soaked(100)], x1=[900, soaked(300, 3)], x2=[50]))
    )
    assert (result.verdict, result.best.metrics["throughput"]) == ("unconfirmed", 300)
    assert warned(result, "slows down over time")
    assert phrases.meaning(result) == "It beats the baseline, but it slows down over time."


def test_one_slow_soak_decides_nothing_but_is_named(store):
    engine = scripted(x0=[100, soaked(100)], x1=[400, soaked(280, 1.4), soaked(400)], x2=[50])
    result = result_of(drive(study(store, soak=60), engine))
    assert (result.verdict, warned(result, "slowed down in 1 of")) == ("improved", True)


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
    assert (result["verdict"], result["best"]["trial"]) == ("keep_baseline", 0)
    assert "Trial 1 slows down over time" in out
    spent = result["device_time"]
    assert spent["total_s"] == pytest.approx(
        sum(t["seconds"] for t in result["trials"] + result["confirmations"]), abs=0.3
    )
    assert "% confirmation" in out


def test_plan_estimates_the_device_time(lab):
    spec = lab.spec(search={"token-ms": list(range(1, 50))}, confirm=True, soak="1h")
    [study] = tuner.plan(spec)
    spent = study["device_time"]
    assert spent["confirmation_s"] > 3600
    assert (spent.pop("total_s"), study["likely_trials"] < study["trials"]) == (sum(spent.values()), True)
    assert "Device time: roughly" in lab.tuner("plan", spec).stdout


def test_earlier_noise_spares_launches_and_stays_with_the_study(store):
    def relaunches(defined):
        done = drive(Study(defined, NoStore()), scripted(x0=[100, 106], x1=[140, 133], x2=[50]))
        return len(result_of(done).confirmations)

    noisy = scripted(x0=[100, *[97, 103] * 5], x1=[112, *[104, 110] * 5], x2=[50])
    before = drive(study(store, name="earlier"), noisy)
    stored = [StoredStudy(before.definition, None, before.journal.launches)]
    fresh = definition(confirm=True, search={"flags": {"x": [1, 2]}}, workload={"concurrency": 1})
    helped = with_earlier_noise(fresh, stored)
    assert relaunches(helped) == 2 < relaunches(fresh)
    assert with_earlier_noise(fresh, [*stored, StoredStudy(fresh, None, [])]).earlier_noise is None


@given(st.floats(0.01, 0.3), st.integers(1, 30), st.floats(0.01, 0.3), st.integers(1, 99))
def test_earlier_noise_never_lowers_the_estimate(deviation, freedom, earlier, earlier_freedom):
    helped = Noise(deviation, freedom).helped_by(Noise(earlier, earlier_freedom))
    assert (helped.deviation >= deviation, freedom <= helped.freedom <= freedom + 8) == (True, True)


def test_a_simulated_night_with_a_large_gain_is_short(monkeypatch):
    version, clock = versions.current(), Clock()
    for name in ("time.monotonic", "time.time"):
        monkeypatch.setattr(name, clock)
    monkeypatch.setattr(version.tester, "_REPORT_S", 0)
    monkeypatch.setattr(version.tester, "Sender", None)  # it is put back afterwards
    night = Night(version, clock, "short-requests", 0).run()
    assert (night["verdict"], night["answer"] > 4600) == ("improved", True)
    assert night["trials"] + night["relaunches"] <= 10
    assert night["levels"] < 4 * night["trials"]


@pytest.mark.parametrize("seconds", [2, 6, 10, 20])
def test_a_soak_sees_a_slowdown_however_long_the_requests(monkeypatch, seconds):
    _, window = level(
        monkeypatch, Length(soak_s=60), 1, lambda: seconds * (3 if time.monotonic() > 30 else 1)
    )
    assert 2 < slowdown_in(window.replies, at_a_rate=False) <= 3


def test_a_soak_sees_a_slowdown_in_its_last_seconds():
    assert slowdown_in(sent_in_turn(lambda now: 0.1 if now < 56 else 0.3, 60), at_a_rate=False) == 3
    assert slowdown_in(sent_in_turn(lambda now: 0.1 if now < 56 else 0.15, 60), at_a_rate=False) is None


def test_after_one_slow_soak_the_trials_figures_are_no_longer_offered(store):
    done, engine = study(store, soak=60), scripted(x0=[100], x1=[161, soaked(54, 3)], x2=[50])
    for _ in range(5):
        launch = done.ask()
        done.tell(launch, engine(launch.config.flags))
    assert result_of(done).best.trial == 0
    assert warned(result_of(done), "The rest of the confirmation will tell")


def test_a_baseline_that_outlasts_its_finalist_keeps_its_relaunches(store):
    engine = scripted(x0=[100, 100, soaked(100)], x1=[161, soaked(54, 3)], x2=[50])
    result = result_of(drive(study(store, soak=60), engine))
    assert (result.verdict, len(result.confirmations), result.best.launches) == ("keep_baseline", 4, 2)


def test_a_launch_that_was_not_soaked_does_not_flatter_a_config_that_slows_down(store):
    drive(study(store), scripted(x0=[100], x1=[190], x2=[50]))
    result = result_of(drive(study(store, soak=60), scripted(x0=[soaked(100)], x1=[soaked(63, 3)])))
    assert (result.verdict, [each.trial for each in result.front]) == ("keep_baseline", [0])


@pytest.mark.parametrize(
    "keys", [{"budget": {"time": "2m"}}, {"budget": {"time": "10m"}}, {"confirm": False}]
)
def test_one_device_is_not_planned_for_longer_than_the_run(lab, keys):
    [study] = tuner.plan(
        lab.spec(flags={"token-ms": 4}, search={"token-ms": [4, 2]}, **{"confirm": True} | keys)
    )
    assert study["device_time"]["total_s"] <= study["duration_s"]
    assert study["trials"] <= 2


def test_an_overload_is_no_slowdown():
    replies = [Reply(number / 5, (number + 1) / 4) for number in range(300)]
    assert slowdown_in(replies, at_a_rate=True) is None
    assert slowdown_in([Reply(n / 5, n / 5 + (1 if n < 150 else 3)) for n in range(300)], at_a_rate=True) == 3


def test_a_trial_falls_back_on_spared_levels_until_one_holds():
    placed, spared = [Load(concurrency=256)], [Load(concurrency=n) for n in (1, 4, 16, 512)]
    assert followed(FixedLevels(placed, spared, {"e2e_p95_ms": 10}), lambda n: point(n, n, n)) == [256, 16, 4]
    assert followed(FixedLevels(placed, spared, {}), lambda n: point(n, n, n)) == [256]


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
    result = result_of(done)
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
    assert result_of(done).verdict == "keep_baseline"


def test_a_slow_trial_does_not_cost_the_baseline_its_edge():
    assert simulate_an_edge(0, 2, noise=0, first_slowness=1.1).verdict == "keep_baseline"


@pytest.mark.parametrize("seed", [22, 66, 79, 80, 86, 145, 166, 192, 198, 245])
def test_a_lucky_edge_is_no_gain(seed):
    """On these seeds, one of eight equal configs holds far more users than the baseline in its trial."""
    assert simulate_an_edge(seed, 8).verdict == "keep_baseline"
