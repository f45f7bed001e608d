"""A retune finds the model and the prompts of a checkout that has moved, and nothing else."""

import shutil

import pytest

import tuner
from tests.support.lab import make_model
from tests.support.results import result_of
from tests.support.studies import definition, works
from tuner.api.stored_spec import stored_spec, wanted_spec
from tuner.models.checkpoint import describe
from tuner.report.study_files import write_exports
from tuner.workload.files.prompt_file import read_prompts


@pytest.fixture
def checkout(tmp_path):
    old = tmp_path / "old"
    model, prompts = make_model(old / "models" / "tiny"), old / "prompts.jsonl"
    prompts.write_text('"hello"\n')
    study = definition(
        model=str(model), checkpoint=describe(model, "folder"), workload={"prompts": str(prompts)}
    )
    study = study.model_copy(update={"prompts_digest": read_prompts(prompts).digest})
    write_exports(old / "deploy", result_of(study, [({}, works())]), with_report=False)
    return old.rename(tmp_path / "new")


def test_the_same_files_are_found_past_others_of_their_name(checkout):
    make_model(checkout / "deploy" / "models" / "tiny", vocab_size=7)
    (checkout / "deploy" / "prompts.jsonl").write_text("not prompts")
    spec = stored_spec(tuner.load_result(checkout / "deploy"))
    assert spec.model == [str(checkout / "models" / "tiny")]
    assert spec.workload.prompts == str(checkout / "prompts.jsonl")


def test_an_unrelated_model_is_used_only_when_it_is_named(checkout):
    shutil.rmtree(checkout / "models")
    other = str(make_model(checkout / "tiny", vocab_size=7))
    with pytest.raises(tuner.BadInput, match=r"old/models/tiny is gone.*--set model="):
        tuner.retune(checkout / "deploy", command="true")
    assert wanted_spec(tuner.load_result(checkout / "deploy"), None, {"model": other}).model == [other]


def test_other_prompts_are_not_taken(checkout):
    (checkout / "prompts.jsonl").write_text('"goodbye"\n')
    with pytest.raises(tuner.BadInput, match=r"old/prompts.jsonl is gone.*--set workload.prompts="):
        tuner.retune(checkout / "deploy", command="true")
