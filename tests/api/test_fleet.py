"""Several results in one command."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from tests.support.fleets import FLAGS, tuned_fleet
from tests.support.lab import Lab
from tests.support.service import Service
from tuner.api.results import result_files
from tuner.jobs.batch import Submitted
from tuner.jobs.records import Job
from tuner.results.retuning import Retuning

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("fleet")]
NAMES = [f"model-{number:02}" for number in range(12)]
SLOWED, BROKEN = NAMES[3], NAMES[7]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fleet")).with_exact_figures()
    odd = {SLOWED: {"token-ms": 6}, BROKEN: {"token-ms": 5, "old-knob": 1}}
    tuned_fleet(lab, {name: odd.get(name, {"token-ms": 5}) for name in NAMES})
    return lab


@pytest.fixture
def new_engine(lab, tuned):
    shutil.copytree(tuned.folder / "deploy", lab.with_exact_figures().folder / "deploy")
    return lab.build("new", version="2.0.0", flags=FLAGS, slow_with={"6": 2})


def rows_of(markdown):
    rows = (
        line.split(" | ") for line in markdown.splitlines() if line.startswith("| ") and "deploy/" in line
    )
    return {cells[1].removeprefix("deploy/"): cells[4:6] for cells in rows}


def test_twelve_results_give_one_summary_and_the_worst_status(lab, new_engine):
    files = ["--summary", "all.md", "--junit", "all.xml"]
    done = lab.tuner("retune", "deploy", "--command", new_engine, "--check", *files, expect=4)
    expected = {name: ["unchanged", "1.00x"] for name in NAMES} | {SLOWED: ["regressed", "0.50x"]}
    rows = rows_of((lab.folder / "all.md").read_text())
    assert rows.pop(BROKEN)[0] == "broken"
    assert rows == {name: row for name, row in expected.items() if name != BROKEN}
    assert "12 results: 10 unchanged, 1 regressed, 1 broken" in done.stdout
    assert len(done.stdout.splitlines()) < 22
    suites = ElementTree.parse(lab.folder / "all.xml").getroot()
    assert (len(suites), suites.get("failures")) == (12, "2")
    assert done.stderr.count("asking the engine for its flags") <= 2  # the old one, and the new


def test_all_checks_come_before_any_search_and_a_damaged_result_stops_no_other(lab, new_engine):
    (lab.folder / "deploy" / NAMES[1] / "result.json").write_text("{")
    paths = [f"deploy/{name}" for name in NAMES[:3]]
    done = lab.tuner("retune", *paths, "--command", new_engine, "--json", expect=2)
    first, damaged, last = json.loads(done.stdout)["results"]
    assert "result.json" in damaged["error"]
    assert [row["retuning"]["search"]["exported"] for row in (first, last)] == [True, True]
    checks = sum(len(row["retuning"]["launches"]) for row in (first, last))
    launches = [json.loads(each["env"]["STAND_IN_BUILD"])["version"] for each in lab.notes()]
    assert "1.0.0" not in launches[checks:] != []


def test_a_service_takes_several_and_gives_the_same_summary(lab, tuned, new_engine):
    engines = {"old": {"command": f"{tuned.folder}/old serve"}, "new": {"command": new_engine}}
    Service(lab, engines=engines, allow={"paths": [str(tuned.folder / "models")], "flags": ["token-ms"]})
    paths = [f"deploy/{name}" for name in (NAMES[0], BROKEN)]
    asked = ["--engine", "new", "--check", "--wait", "--key", "abc", "--summary", "all.md"]
    done = lab.tuner("submit", *paths, *asked, "--threshold", "60%", expect=2)
    rows = rows_of((lab.folder / "all.md").read_text())
    assert (rows[NAMES[0]][0], rows[BROKEN][0]) == ("unchanged", "not checked")
    assert "old-knob: is not among the flags" in done.stdout
    with (lab.folder / paths[0] / "best.yaml").open("a") as file:
        file.write("max-num-seqs: 3\n")
    assert "would go unchecked" in lab.tuner("submit", paths[0], "--engine", "new", expect=2).stderr


def test_a_search_of_a_folder_misses_no_result_and_takes_no_copy(tmp_path):
    kept = ["deploy/a", "deploy/unfinished", "elsewhere/b"]
    for folder in [*kept, "deploy/a/0123456789ab", "deploy/cancelled/0123456789ab/reports/a", "deploy/.git"]:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "result.json").touch()
    (tmp_path / "deploy/link").symlink_to(tmp_path / "elsewhere/b")
    (tmp_path / "deploy/loop").symlink_to(tmp_path / "deploy")
    found = [str(file.parent.resolve().relative_to(tmp_path)) for file in result_files([tmp_path / "deploy"])]
    assert sorted(found) == kept


def test_a_job_that_died_after_its_check_has_not_passed():
    about = {"name": "chat", "model": "m", "device": "d", "basis": "stored", "threshold": 0.05, "loads": []}
    passed = Retuning(verdict="unchanged", reason="", **about)
    job = Job(id="a", kind="retune", name="chat", models=["m"], engine="e", submitted_at=0, exit_status=5)
    row = Submitted("result.json", job, retunings=[passed]).as_row()
    assert (row.exit_status, row.retuning) == (5, None)


def test_a_plan_of_several_ends_with_one_table(tuned):
    said = tuned.tuner("plan", *(f"{name}.yaml" for name in NAMES[:3])).stdout.splitlines()
    assert said[-4].split()[:3] == ["Spec", "Model", "Device"]
    assert [line.split()[0] for line in said[-3:]] == NAMES[:3]
