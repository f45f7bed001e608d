"""What a release stored still opens. The files under tests/stored/ are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support.checks import checked, curve
from tests.support.studies import drive, works
from tuner import BadInput, TunerError
from tuner.api.stored_spec import stored_spec
from tuner.report.html.page import report_html
from tuner.storage.database import database_url
from tuner.storage.store import Store
from tuner.study.experiments.study import Study

FORMAT_1 = (Path(__file__).parents[1] / "stored") / "format-1"
TEXT = (FORMAT_1 / "result.json").read_text()


def holds(new, old):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_format_1_result_opens_whole_and_can_be_exported_and_checked():
    result = tuner.load_result(FORMAT_1)
    assert holds(result.model_dump(mode="json"), json.loads(TEXT))
    best = {"model": "acme/chat", "max-model-len": 4096, "port": 9000, "revision": "abc", "max-num-seqs": 64}
    assert yaml.safe_load(tuner.export_point(result)) == best
    assert "A better config was found" in report_html(result)
    assert stored_spec(result).slo == result.slo
    assert checked(result, lambda side, loads: curve(1, loads), ["new"]).verdict().verdict == "regressed"


def test_a_format_1_database_gives_the_same_result_and_resumes(tmp_path):
    folder = tmp_path / "trials" / "chat"
    folder.mkdir(parents=True)
    shutil.copy(FORMAT_1 / "study.db", folder)
    [result] = tuner.status(out=tmp_path)
    # Its warnings were of too few requests for a percentile that decided nothing.
    today = {"format": 2, "tuner_version": tuner.__version__, "warnings": []}
    assert holds(result.model_dump(mode="json"), json.loads(TEXT) | today)
    store = Store(database_url(f"sqlite:///{folder}/study.db"))
    store.set_up()
    [(definition, _, launches, *_)] = store.studies("chat")
    longer = definition.model_copy(update={"budget": definition.budget.model_copy(update={"trials": 9})})
    study = drive(Study(longer, store), lambda flags: works(), launches=1)
    store.close()
    assert (study.journal.launches[:-1], study.journal.launches[-1].purpose) == (launches, "search")


def edited(**changes):
    return json.dumps(json.loads(TEXT) | changes).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TEXT[: len(TEXT) // 2].encode(), "is cut short at line"),
        (b"", "is empty"),
        (edited(format=3, tuner_version="9.0", best="another shape"), "format 3, from tuner 9.0.*Upgrade"),
        (edited(basis="stored"), "the summary of a retune"),
        (edited(format="1"), "no 'format' number"),
        (edited(verdict="fine"), "damaged at verdict"),
        (edited(engine={}), "no engine command"),
        (edited(name="../elsewhere"), "not one that a folder can have"),
        (edited(trials=[], confirmations=[]), "whose measurements it lacks"),
        (TEXT.replace("\n", "\n<<<<<<< HEAD\n", 1).encode(), "merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"model: acme/chat\n", "is not JSON"),
        (TEXT.replace("chat", "ch\xe4t").encode("latin-1"), "Save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_newer_result_is_refused_with_its_cause(tmp_path, content, words):
    (tmp_path / "result.json").write_bytes(content)
    for read in (tuner.load_result, tuner.retune, tuner.report):
        with pytest.raises(BadInput, match=words):
            read(str(tmp_path / "result.json"))
    assert [path.name for path in tmp_path.iterdir()] == ["result.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_result_that_windows_saved_reads_the_same(tmp_path, encoding):
    (tmp_path / "result.json").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert tuner.load_result(tmp_path).model_dump() == tuner.load_result(FORMAT_1).model_dump()


@given(st.integers(1, len(TEXT.rstrip()) - 1))
def test_a_result_cut_anywhere_is_called_cut(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.json"
    path.write_text(TEXT[:length])
    with pytest.raises(BadInput, match="cut short"):
        tuner.load_result(path)


@given(st.randoms(use_true_random=False), st.sampled_from([None, "", [], {}, 0, -1, "gone"]))
def test_no_edit_of_a_result_ends_in_a_traceback(tmp_path_factory, rng, value):
    data = holder = json.loads(TEXT)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.8):
            break
        holder = holder[key]
    holder.pop(key) if value == "gone" else holder.__setitem__(key, value)
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(json.dumps(data))
    try:
        result = tuner.load_result(path)
        assert "<h1>" in report_html(result)
        assert "containerPort" in tuner.export_point(result, "kubernetes", prefer="latency")
        assert checked(result, lambda side, loads: curve(1, loads), ["new"]).launches if result.best else True
    except TunerError as error:
        assert error.exit_status in (2, 3)
