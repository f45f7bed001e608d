"""A confirmed result is never replaced without a copy, and a line that says where it is."""

import shutil

import pytest

from tests.support.results import result_of
from tests.support.studies import definition, works
from tuner.report.study_files import write_exports
from tuner.results.result import Origin


def measured(*rates, at=0, space=(8, 16, 32), confirmed=False, **keys):
    study = definition(search={"flags": {"max-num-seqs": list(space)}}, **keys)
    result = result_of(study, [({"max-num-seqs": 8 * n} if n else {}, works(r)) for n, r in enumerate(rates)])
    trials = [trial.model_copy(update={"started_at": at + trial.number}) for trial in result.trials]
    best = result.best and result.best.model_copy(update={"confirmed": confirmed})
    verdict = "improved" if confirmed else result.verdict
    return result.model_copy(update={"trials": trials, "best": best, "verdict": verdict})


def write(folder, result):
    return write_exports(folder, result, with_report=False)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "keys",
    [{"at": 1000}, {"space": (16, 32)}, {"slo": {"e2e_p95_ms": 1}}, {"workload": {"input_tokens": 5}}],
    ids=["measured afresh", "narrowed", "stricter", "another study"],
)
def test_a_confirmed_result_is_copied_once(tmp_path, keys):
    write(tmp_path, old := measured(100, 200, confirmed=True))
    before = files(tmp_path)
    assert write(tmp_path, measured(100, 200, **keys)) == tmp_path / old.fingerprint
    assert write(tmp_path, measured(100, 200, 150, **keys)) is None
    assert files(tmp_path / old.fingerprint) == before


@pytest.mark.parametrize(
    ("rate", "confirmed"),
    [(300, False), (300, True), (150, False)],
    ids=["by an unconfirmed config", "by a confirmed config", "by itself, unconfirmed"],
)
def test_a_resumed_study_copies_a_confirmed_best_that_is_displaced_once(tmp_path, rate, confirmed):
    write(tmp_path, old := measured(100, 200, confirmed=True))
    before = files(tmp_path)
    assert write(tmp_path, measured(100, 200, rate, confirmed=confirmed)) == tmp_path / old.fingerprint
    assert write(tmp_path, measured(100, 200, rate, 120, confirmed=confirmed)) is None
    assert write(tmp_path, measured(100, 200, rate, 120, confirmed=True)) is None
    assert files(tmp_path / old.fingerprint) == before


def test_a_resumed_study_that_displaces_no_confirmed_best_makes_no_copies(tmp_path):
    for rates, confirmed in [((100, 150), False), ((100, 150, 200), True), ((100, 150, 200, 120), True)]:
        assert write(tmp_path, measured(*rates, confirmed=confirmed)) is None
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_a_leader_that_loses_its_confirmation_is_not_copied(tmp_path):
    midway = {"verdict": "unconfirmed", "stop": None}
    write(tmp_path, measured(100, 200, confirmed=True).model_copy(update=midway))
    assert write(tmp_path, measured(100, 90, confirmed=True)) is None


def test_copies_do_not_overwrite_one_another(tmp_path):
    contents, copies = [], []
    for night in range(4):
        copies.append(write(tmp_path, measured(100, 200 + night, at=1000 * night, confirmed=True)))
        contents.append(files(tmp_path))
    assert [files(copy) for copy in copies[1:]] == contents[:-1]


def test_a_retune_does_not_take_a_copy_for_its_own_draft(tmp_path):
    origin = {"retuned_from": Origin(fingerprint="f", engine_version="1")}
    write(tmp_path, measured(100, 200, confirmed=True).model_copy(update=origin))
    before = files(tmp_path)
    assert files(write(tmp_path, measured(100, 150, at=1000).model_copy(update=origin))) == before


@pytest.mark.parametrize("beside", [{}, {"result.json": b"<<<<<<< HEAD"}])
def test_a_best_yaml_of_unknown_origin_is_kept(tmp_path, beside):
    for name, content in (before := {"best.yaml": b"model: mine\n", **beside}).items():
        (tmp_path / name).write_bytes(content)
    assert files(write(tmp_path, measured(100))) == before


def test_a_run_and_an_export_say_where_the_copy_is(lab):
    spec = lab.spec(budget={"trials": 1})
    lab.tuner("run", spec)
    first, fingerprint = files(lab.reports()), lab.result()["fingerprint"]
    copy = (lab.reports() / fingerprint).relative_to(lab.folder)
    shutil.rmtree(lab.folder / "trials")
    done = lab.tuner("run", spec)
    assert (f"is in {copy}" in done.stdout, f"is in {copy}" in done.stderr) == (False, True)
    assert files(lab.folder / copy) == first
    (lab.reports() / "result.json").write_bytes(first["result.json"])
    assert f"is in {copy}-2" in lab.tuner("export").stderr
    assert "copy" not in lab.tuner("export").stderr
