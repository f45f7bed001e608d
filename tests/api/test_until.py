import os
import threading
import time
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.lab import is_alive
from tuner import BadInput
from tuner.core.time_of_day import Window, moment_of
from tuner.study.progress import Clock


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("window", "now", "closes"),
    [
        ("22:00-07:00", "2026-01-05 22:00", "2026-01-06 07:00"),
        ("22:00-07:00", "2026-01-06 06:59", "2026-01-06 07:00"),
        ("22:00-07:00", "2026-01-06 07:00", None),
        ("22:00-07:00", "2026-01-06 21:59", None),
        ("1:00 - 5:30", "2026-01-06 03:00", "2026-01-06 05:30"),
        ("1:00 - 5:30", "2026-01-06 23:00", None),
        ("18:00-24:00", "2026-12-31 23:00", "2027-01-01 00:00"),
    ],
)
def test_a_window_is_open_until_its_next_closing(window, now, closes):
    assert Window.read(window).closing(at(now)) == (closes and at(closes))


@pytest.mark.parametrize(("evening", "hours"), [("2026-03-28 22:00", 8), ("2026-10-24 22:00", 10)])
def test_a_night_on_which_the_clocks_change_still_ends_at_seven(berlin, evening, hours):
    assert Window.read("22:00-07:00").closing(at(evening)) - at(evening) == hours * 3600


@given(
    st.lists(st.integers(0, 1439), min_size=3, max_size=3).filter(lambda minutes: minutes[0] != minutes[1])
)
def test_a_window_is_open_for_just_its_minutes(minutes):
    opens, closes, now = minutes
    window = Window.read("-".join(f"{n // 60}:{n % 60:02}" for n in (opens, closes)))
    moment = at("2026-01-05 00:00") + 60 * now
    is_open = (now - opens) % 1440 < (closes - opens) % 1440
    assert window.closing(moment) == (moment + 60 * ((closes - now) % 1440) if is_open else None)


@pytest.mark.parametrize("typed", ["7", "7am", "25:00", "24:30", "07:60", "", datetime(2020, 1, 1)])
def test_a_bad_end_is_refused(typed):
    with pytest.raises(BadInput, match="until"):
        moment_of(typed)


def test_the_earlier_of_the_budget_and_the_end_counts():
    stop, in_an_hour = threading.Event(), time.time() + 3600
    assert Clock.start(60, stop, in_an_hour).budget_s == 60
    assert Clock.start(7200, stop, in_an_hour).budget_s == pytest.approx(3580, abs=5)


@pytest.mark.slow
def test_a_run_ends_by_its_time_with_its_engine_gone_and_its_files_written(lab):
    (lab.folder / "hold").touch()
    end = datetime.now() + timedelta(seconds=70)
    said = lab.tuner(
        "run", lab.spec(search={"behave": ["hold"]}), "--until", f"{end:%H:%M:%S}", expect=5
    ).stdout
    assert f"it had to end by {end:%H:%M}" in said
    assert lab.states() == ["complete", "fail"]
    assert not any(is_alive(launch["pid"]) for launch in lab.notes())
    assert (lab.reports() / "report.html").stat().st_mtime < end.timestamp()
