"""The device time that `plan` expects."""

import re

import pytest

import tuner


def test_plan_estimates_the_device_time(lab):
    spec = lab.spec(search={"token-ms": list(range(1, 50))}, confirm=True, soak="1h")
    [study] = tuner.plan(spec)
    spent = study["device_time"]
    assert spent["confirmation_s"] > 3600
    assert spent.pop("total_s") == sum(spent.values())
    assert study["likely_trials"] == study["trials"] == 30
    assert not any("time budget" in warning for warning in study["warnings"])
    assert re.search("Device time: roughly .*, summed over devices", lab.tuner("plan", spec).stdout)


@pytest.mark.parametrize(
    "keys", [{"budget": {"time": "2m"}}, {"budget": {"time": "10m"}}, {"confirm": False}]
)
def test_one_device_is_not_planned_for_longer_than_the_run(lab, keys):
    [study] = tuner.plan(
        lab.spec(flags={"token-ms": 4}, search={"token-ms": [4, 2]}, **{"confirm": True} | keys)
    )
    assert study["device_time"]["total_s"] <= study["duration_s"]
    assert study["trials"] <= 2


def test_studies_that_share_too_short_a_night_are_warned_of(lab):
    keys = {"search": {"token-ms": list(range(1, 50))}, "budget": {"time": "2h"}}
    [alone] = tuner.plan(lab.spec(**keys))
    shared = tuner.plan(lab.spec(model=[f"acme/m{number}" for number in range(8)], **keys))
    assert alone["trials"] >= 10 > shared[0]["trials"]
    assert sum(study["duration_s"] for study in shared) <= 7200
    assert all("which 8 studies share" in " ".join(study["warnings"]) for study in shared)
