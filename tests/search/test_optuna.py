"""Optuna drives the search, and its studies follow the launches."""

import optuna
import pytest
from optuna.trial import TrialState

from tests.support.studies import CHECKPOINT, NoStore, definition, drive, fails, works
from tuner.core.launch import Answer, Launch, Outcome
from tuner.core.quality_sample import QualitySample
from tuner.search.history import SearchEnded
from tuner.search.sampler import InformedSampler
from tuner.search.space import Space
from tuner.search.trials import directions, tell
from tuner.study.experiment import RemainingBudget
from tuner.study.experiments.study import Study

SEARCH = {"flags": {"backend": [None, *"pqr"], "max-num-seqs": [None, 8, 64], "a": [None, 1]}}
STUDY = definition(search=SEARCH, workload={"concurrency": 1})


def engine(flags):
    if flags.get("backend") == "p":
        return fails("unsupported", "backend p has no kernel")
    return works(150, 66) if flags.get("backend") == "r" else works(100, 100)


def ask_and_tell(outcome_of, trials=30):
    """A plain Optuna loop, from the baseline until the sampler ends it. Gives the flags that were tried."""
    space, tried = Space(STUDY), []
    study = optuna.create_study(directions=directions(STUDY.goal), sampler=InformedSampler(STUDY, space))
    study.enqueue_trial(space.parameters(STUDY.baseline))
    for _ in range(trials):
        try:
            trial = study.ask(space.distributions)
        except SearchEnded:
            break
        config = space.config(trial.params)
        outcome = outcome_of(config.flags)
        launch = Launch(number=trial.number, purpose="search", config=config, started_at=0, outcome=outcome)
        tell(trial, launch, STUDY.goal)
        tried.append(config.flags)
    return tried


def shown(store):
    """The trials that optuna-dashboard would show."""
    [name] = optuna.get_all_study_names(store.optuna)
    return optuna.load_study(study_name=name, storage=store.optuna).trials


def test_a_plain_optuna_loop_launches_what_a_study_does():
    tried = ask_and_tell(engine)
    done = drive(Study(STUDY, NoStore()), engine)
    assert tried == [launch.config.flags for launch in done.journal.launches]
    assert done.journal.stop.reason == "converged"
    assert [flags.get("backend") for flags in tried].count("p") == 1


def test_the_sampler_rescues_from_optunas_trials_alone():
    _, rescued = ask_and_tell(lambda flags: fails("out_of_memory"), trials=2)
    assert rescued["max-num-seqs"] == 8


def test_trials_that_are_still_open_are_not_proposed_again():
    space = Space(STUDY)
    study = optuna.create_study(directions=directions(STUDY.goal), sampler=InformedSampler(STUDY, space))
    proposed = [study.ask(space.distributions).params for _ in range(4)]
    assert len({str(parameters) for parameters in proposed}) == 4


def test_the_search_proposes_nothing_without_optuna(monkeypatch):
    done = drive(Study(STUDY, NoStore()), engine, launches=2)
    monkeypatch.setattr(optuna.Study, "ask", lambda *_: pytest.fail("Optuna was asked"))
    with pytest.raises(pytest.fail.Exception, match="Optuna was asked"):
        done.ask()


def test_a_search_that_has_ended_shows_one_trial_for_each_launch(store, optuna_tables):
    for _ in range(2):  # the second is a resume, which launches nothing
        done = drive(Study(STUDY, store), engine)
        assert done.journal.stop.reason == "converged"
        trials = shown(store)
        assert [trial.user_attrs["trial"] for trial in trials] == list(range(len(done.journal.launches)))
        assert all(trial.state.is_finished() for trial in trials)


def test_a_resume_leaves_the_stored_trials_as_they_are(store, optuna_tables):
    drive(Study(STUDY, store), engine, launches=3)
    before = shown(store)
    Study(STUDY, store)
    assert shown(store) == before


def test_a_proposal_that_there_is_no_time_for_leaves_no_trial():
    store = NoStore()
    study = drive(Study(STUDY, store), engine, launches=2)
    assert study.ask(RemainingBudget(10, 60, None)) is None
    assert len(shown(store)) == 2


def test_a_running_launch_is_shown_with_its_reason():
    store = NoStore()
    launch = drive(Study(STUDY, store), engine, launches=1).ask()
    trial = shown(store)[-1]
    assert trial.state == TrialState.RUNNING
    assert trial.user_attrs["reason"] == launch.reason


def test_garbage_that_is_exposed_later_is_pruned_in_optuna(store):
    def garbling(flags):
        word = "!" if "kv-cache-dtype" in flags else "a"
        answers = [Answer(probe=str(n), text=word, tokens=[word], likely=[[word]]) for n in range(8)]
        return works().model_copy(update={"answers": answers}) if flags else fails("out_of_memory")

    drive(Study(definition(search={"flags": {"kv-cache-dtype": ["fp8"]}}), store), garbling)
    wider = Study(definition(search={"flags": {"kv-cache-dtype": ["fp8", None], "x": [1]}}), store)
    assert shown(store)[1].state == TrialState.COMPLETE
    drive(wider, garbling)
    exposed = shown(store)[1]
    assert exposed.state == TrialState.PRUNED
    assert exposed.user_attrs["failure"]["kind"] == "bad_output"


def test_a_trial_that_the_quality_gate_refuses_later_is_pruned_in_optuna(store):
    keys = {"others": {"acme/awq": CHECKPOINT}, "search": {"model": ["acme/awq"]}}
    drive(Study(definition(**keys), store), lambda flags: works(300 if "model" in flags else 100))
    gated = Study(definition(gated=True, quality={"command": "score"}, **keys), store)
    assert shown(store)[1].state == TrialState.COMPLETE
    for score in (0.8, 0.5):  # of the baseline, and of the other checkpoint
        sample = QualitySample(basis=gated.definition.gate.basis, number=score)
        gated.tell(gated.ask(), Outcome(quality_sample=sample))
    refused = shown(store)[1]
    assert refused.state == TrialState.PRUNED
    assert refused.user_attrs["failure"]["kind"] == "low_quality"


def test_nsga2_goes_on_with_its_generations_after_a_resume(store):
    def run(trials):
        search = {"flags": {"x": {"low": 1, "high": 1000}, "y": {"low": 1, "high": 1000}}}
        study = definition(search=search, sampler="nsga2", budget={"trials": trials})
        drive(Study(study, store), lambda flags: works(flags.get("x", 1)))

    run(12)
    run(13)
    assert shown(store)[-1].system_attrs["NSGAIISampler:generation"] == 1
