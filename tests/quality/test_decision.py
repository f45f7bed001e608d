"""The gate's decisions in whole studies, with a formula in place of the engine."""

from collections import Counter

import pytest

from tests.support.results import result_of
from tests.support.studies import CHECKPOINT, definition, fails, result_so_far, works
from tuner import BadInput, export_point
from tuner.core.accepted import Accepted
from tuner.core.launch import Outcome, fault
from tuner.core.quality_sample import QualitySample
from tuner.storage.definition import Predecessor
from tuner.study.experiments.study import Study

OTHERS = {
    "others": {"acme/awq": CHECKPOINT.model_copy(update={"revision": "def"})},
    "search": {"model": ["acme/awq"]},
}


def scored(store, engine, **keys):
    """`engine` gives a launch's score, an error, or a whole outcome. The other checkpoint is the faster."""
    study = Study(definition(**{"gated": True, "quality": {"command": "score"}} | OTHERS | keys), store)
    while not study.journal.stop:
        launches = list(iter(study.ask, None))  # as with several devices
        assert launches or study.journal.stop
        for launch in launches:
            task, is_other = study.assignment(launch).quality, "model" in launch.config.flags
            if not isinstance(found := engine(launch, is_other), Outcome):
                key = "error" if isinstance(found, str) else "number"
                sample = task and QualitySample(basis=task.basis, **{key: found})
                points = works(300 if is_other else 100).points * (launch.purpose != "quality")
                found = Outcome(points=points, quality_sample=sample)
            study.tell(launch, found)
    return result_so_far(study)


def lower_by_a_tenth(launch, is_other):
    return 0.7 if is_other else 0.8


def test_another_limit_is_judged_without_a_launch(store):
    assert scored(store, lower_by_a_tenth).best.trial == 0
    result = scored(store, lower_by_a_tenth, quality={"command": "score", "max_drop": "20%"})
    assert result.best.trial == 1
    assert len(result.launches) == 2


def test_each_numerics_is_scored_once_and_a_refused_one_is_not_launched_again(store):
    revisions = {
        name: CHECKPOINT.model_copy(update={"revision": name}) for name in ("acme/good", "acme/poor")
    }
    search = {"model": list(revisions), "flags": {"x": [1, 2, 3]}}
    keys = {"quality": {"command": "score"}, "budget": {"stop_early": False}}
    study = Study(definition(gated=True, others=revisions, search=search, **keys), store)
    launched, asked = Counter(), Counter()
    while launch := study.ask():
        model = launch.config.flags.get("model", "own")
        launched[model] += 1
        sample = None
        if task := study.assignment(launch).quality:
            asked[model] += 1
            sample = QualitySample(basis=task.basis, number=0.5 if model == "acme/poor" else 0.8)
        study.tell(
            launch, works(100 if model == "own" else 300).model_copy(update={"quality_sample": sample})
        )
    assert asked == {"own": 1, "acme/good": 1, "acme/poor": 1}
    assert launched["acme/poor"] == 1
    assert launched["acme/good"] > 1


def test_a_scorer_that_is_added_later_scores_the_baseline_and_the_front(store):
    assert scored(store, lower_by_a_tenth, gated=False).best.trial == 1
    result = scored(store, lower_by_a_tenth)
    assert result.best.trial == 0
    assert [trial.state for trial in result.trials] == ["complete", "pruned"]
    assert [(each.purpose, each.confirms) for each in result.confirmations] == [
        ("quality", 0),
        ("quality", 1),
    ]


def test_a_config_is_not_exported_while_it_waits_for_a_new_score(store):
    scored(store, lower_by_a_tenth)
    result = scored(store, lambda launch, is_other: "there is no typo.sh", quality={"command": "./typo.sh"})
    assert result.exit_status == 5
    assert result.best.trial == 0
    assert "trial 1 can't be exported" in " ".join(result.warnings)
    with pytest.raises(BadInput, match="has not passed the quality gate"):
        export_point(result, "yaml", trial=1)


def test_a_config_whose_scoring_keeps_failing_is_not_exported_until_a_run_scores_it(store):
    result = scored(store, lambda launch, is_other: "it hung" if is_other else 0.8)
    assert result.best.trial == 0
    assert result.trials[1].failure.cause == "it could not be scored: it hung"
    result = scored(store, lambda launch, is_other: 0.8)
    assert result.best.trial == 1
    assert len(result.confirmations) == 2


def test_a_baseline_that_was_unlucky_once_is_still_the_reference(store):
    def engine(launch, is_other):
        return fails("engine_crash") if launch.number == 0 else 0.5 if is_other else 0.8

    result = scored(store, engine, confirm=True)
    assert result.trials[1].failure.kind == "low_quality"
    assert (result.best and result.best.flags) == {}


def test_a_rescue_that_has_nothing_to_be_compared_with_says_so(store):
    result = scored(store, lambda launch, is_other: 0.5 if is_other else fails("out_of_memory"))
    assert result.verdict == "rescued"
    assert result.trials[1].quality == []
    assert "has not passed the quality gate: the baseline has no score" in " ".join(result.warnings)


@pytest.mark.parametrize("baseline", [works(100), None, fault("unknown", "lost")])
def test_other_numerics_are_not_exported_unscored_unless_the_baseline_has_failed(baseline):
    study = definition(gated=True, search={"flags": {"dtype": [None, "float16"]}})
    result = result_of(study, [({}, baseline), ({"dtype": "float16"}, works(300))])
    assert result.trials[1].awaits_score
    assert [each.trial for each in result.front if each.trial] == []


def test_without_a_baseline_the_others_wait_to_be_compared_with_its_stand_in():
    study = definition(
        gated=True,
        quality={"command": "score"},
        **OTHERS | {"search": {"model": ["acme/awq"], "flags": {"dtype": [None, "float16"]}}},
    )
    precise = works(100).model_copy(
        update={"quality_sample": QualitySample(basis=study.gate.basis, number=0.8)}
    )
    trials = [
        ({}, fails("out_of_memory")),
        ({"dtype": "float16"}, precise),
        ({"model": "acme/awq"}, works(300)),
    ]
    result = result_of(study, trials)
    assert result.verdict == "rescued"
    assert result.best.trial == 1
    assert result.trials[2].awaits_score


@pytest.mark.parametrize(("score", "best"), [(0.791, 1), (0.782, 0)])
def test_a_retunes_search_counts_a_drop_from_the_accepted_score(store, score, best):
    study = definition(gated=True, quality={"command": "score"}, **OTHERS)
    first, baseline, other = (QualitySample(basis=study.gate.basis, number=n) for n in (0.8, 0.791, score))
    earlier = Predecessor(
        digest="d", fingerprint="f", engine_version="0", own=study.baseline, accepted=Accepted(quality=first)
    )
    study = Study(study.model_copy(update={"predecessor": earlier}), store)
    while launch := study.ask():
        speed, sample = (300, other) if "model" in launch.config.flags else (100, baseline)
        study.tell(launch, works(speed).model_copy(update={"quality_sample": sample}))
    assert study.verdict().best.trial == best
    assert study.verdict().accepted.quality == first


def test_a_lossy_best_is_retuned_against_the_baselines_score(store):
    result = scored(store, lambda launch, is_other: 0.791 if is_other else 0.8)
    assert result.quality_sample.number == 0.791
    assert result.accepted.quality.number == 0.8
