"""A study of either release keeps its verdict, and a decision that is stored is never made again.

Each release ran the studies of its confirmations.jsonl.gz on simulated launches, and gave their answers.
"""

import gzip
import json
import math
import sqlite3
from contextlib import closing

import pytest

import tuner
from tests.support.confirmations import STUDY, at_speed, recorded
from tests.support.released import RELEASED, STORED, column, restore, studies_in
from tests.support.studies import GPU, definition, drive, works
from tuner.comparison.comparison import Policy
from tuner.comparison.rounds import Rounds
from tuner.core.config import Config
from tuner.core.launch import Launch, Stop
from tuner.storage.database import database_url
from tuner.storage.migrations.format_1 import migrated
from tuner.storage.store import Store
from tuner.study.experiments.study import Study
from tuner.study.result import study_result
from tuner.study.stored import as_stored

DONE = Stop(reason="converged", message="")


def simulated_by(release):
    with gzip.open(STORED / release / "confirmations.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def in_format_1(study, launches):
    written = study.model_dump(mode="json", exclude={"format", "predecessor"})
    records = [
        each.model_dump(mode="json", exclude={"comparison"}) | {"contest": each.comparison}
        for each in launches
    ]
    return written, records


def write_format_1(store, written, stop, records, fingerprint="0123456789ab"):
    with closing(sqlite3.connect(store.url.database)) as connection, connection:
        row = (written["name"], fingerprint, json.dumps(written), stop and json.dumps(stop))
        study = connection.execute("INSERT INTO tuner_studies VALUES (NULL, ?, ?, 0, ?, ?)", row).lastrowid
        rows = [(study, record["number"], json.dumps(record)) for record in records]
        connection.executemany("INSERT INTO tuner_launches VALUES (?, ?, ?)", rows)


@pytest.fixture
def other_rules(monkeypatch):
    """Under them, no finalist would win."""
    monkeypatch.setattr("tuner.comparison.lead.CONFIRMATION", Policy(least_gain=math.inf))
    monkeypatch.setattr("tuner.comparison.lead.FIRST_ROUND", Policy(least_gain=math.inf))


def answer(result):
    verdict = (
        "keep_baseline" if result.verdict == "unfinished" else result.verdict
    )  # which neither release had
    gain = result.gain and result.gain.model_dump(mode="json")
    return {"verdict": verdict, "best": result.best and result.best.trial, "gain": gain}


@pytest.mark.parametrize("release", ["released", "782bdd2"])
def test_a_confirmation_keeps_its_verdict_its_winner_and_its_gain(release):
    rows = simulated_by(release)
    assert {row["answer"]["verdict"] for row in rows} >= {"improved", "keep_baseline", "rescued"}
    for row in rows:
        stop = row["stop"] and Stop(**row["stop"])
        assert answer(study_result(migrated(row["definition"], stop, row["launches"]))) == row["answer"]


@pytest.mark.parametrize("release", ["released", "782bdd2"])
def test_a_finished_study_resumes_with_no_launch_and_is_stored_with_its_decision(store, release):
    finished = [row for row in simulated_by(release) if row["stop"] and row["stop"]["reason"] != "time"]
    with_an_answer = [row for row in finished if row["answer"]["best"] is not None]
    for number, row in enumerate(with_an_answer[:12]):
        write_format_1(store, row["definition"] | {"name": f"s{number}"}, row["stop"], row["launches"])
        [before] = store.studies(f"s{number}")
        assert Study(before.definition, store).ask() is None
        [after] = store.studies(f"s{number}")
        assert after.launches == before.launches
        assert answer(study_result(after)) == row["answer"]
        assert all(record.decision for record in after.confirmations)
    assert all(
        each["format"] == 2 for each in column(store.url.database, "SELECT definition FROM tuner_studies")
    )


@pytest.mark.parametrize("release", ["released", "782bdd2"])
def test_a_finished_confirmation_keeps_its_answer_under_other_rules(release, other_rules):
    for row in simulated_by(release):
        if row["stop"] and row["stop"]["reason"] != "time":
            study = migrated(row["definition"], Stop(**row["stop"]), row["launches"])
            assert answer(study_result(study)) == row["answer"]


@pytest.mark.parametrize("name", ["released/run", "782bdd2/run"])
def test_a_released_database_keeps_its_verdict_under_other_rules(tmp_path, name, other_rules):
    restore(name, tmp_path)
    [result] = tuner.status(out=tmp_path)
    assert result.verdict == "improved"
    assert answer(result) == answer(tuner.load_result(STORED / name))


def test_noisy_confirmations_of_the_first_release_keep_their_verdicts():
    """A launch is what it confirms, the id of its confirmation, and its speed."""
    for row in map(json.loads, (RELEASED / "contests.jsonl").read_text().splitlines()):
        launches = [recorded(number, *launch) for number, launch in enumerate(row["launches"])]
        written, records = in_format_1(STUDY, launches)
        result = study_result(migrated(written, DONE, records))
        assert (result.verdict, result.best.trial) == (row["verdict"], row["best"])


@pytest.mark.parametrize("name", ["format-1", "released/run", "released/retune", "782bdd2/run"])
def test_reading_changes_nothing_and_opening_loses_nothing(tmp_path, name):
    database = tmp_path / restore(name, tmp_path)
    written = database.read_bytes()
    [before] = studies_in(database)
    assert database.read_bytes() == written
    with closing(Store(database_url(f"sqlite:///{database}"))) as store:
        store.set_up()
        store.open_study(before.definition)
    [after] = studies_in(database)
    assert after == before
    assert "heritage" not in column(database, "SELECT definition FROM tuner_studies")[0]


def test_a_described_devices_variable_leaves_the_configs_of_the_first_release(store):
    kind = GPU.model_copy(update={"vendor": "described", "variable": "MLU_VISIBLE_DEVICES"})
    today, env = definition(kind=kind, engine={"env": {kind.variable: "0"}}), {kind.variable: "0"}
    then = today.model_copy(update={"baseline": Config(env=env), "serving": Config()})
    trial = Launch(number=0, purpose="baseline", config=Config(env=env), started_at=0, outcome=works())
    written, records = in_format_1(then, [trial])
    write_format_1(store, written, None, records)
    resumed = Study(as_stored(today, store), store)
    assert resumed.definition.fingerprint == "0123456789ab"
    assert not resumed.ask().is_baseline


def test_a_stored_decision_outlasts_a_change_of_the_rules(tmp_path, monkeypatch):
    (tmp_path / "trials" / "chat").mkdir(parents=True)
    study = definition(
        name="chat", confirm=True, search={"flags": {"x": [1, 2]}}, workload={"concurrency": 8}
    )
    with closing(Store(database_url(f"sqlite:///{tmp_path}/trials/chat/study.db"))) as store:
        store.set_up()
        decided = drive(Study(study, store), lambda flags: at_speed(100 + 10 * flags.get("x", 0))).verdict()
        monkeypatch.delattr(Rounds, "decision")
        monkeypatch.delattr("tuner.comparison.succession.shortlist")
        [opened] = tuner.status(out=tmp_path)
        assert Study(study, store).ask() is None
    assert decided.verdict == "improved"
    assert answer(opened) == answer(decided)
