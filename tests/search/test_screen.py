"""Which configs are launched, where the engine can say what comes of each."""

import optuna
import pytest

from tests.support.studies import NoStore, definition, drive, fails, result_so_far, works
from tuner.engines.resolver import Resolution
from tuner.study.experiments.study import Study

SPACE = {"moe-backend": [None, "triton", "marlin", "deep_gemm"], "max-num-seqs": [None, 64]}


class Engine:
    """It picks triton by itself, and can't run deep_gemm."""

    def __init__(self, *, tells_kernels=True):
        self.tells_kernels = tells_kernels

    def refusal(self, config):
        return "no scales by block" if config.flags.get("moe-backend") == "deep_gemm" else None

    def resolution(self, config):
        named = {"moe-backend": config.flags.get("moe-backend", "auto")}
        digest = str(config.flags.get("max-num-seqs"))
        return Resolution(settings={}, digest=digest, named_kernels=named, compile_key="")

    def give_up(self, why):
        raise AssertionError(why)

    def kernels(self, config):
        return {"moe-backend": config.flags.get("moe-backend", "triton")} if self.tells_kernels else None


def launched(engine, sampler="informed"):
    name, own = (sampler, None) if isinstance(sampler, str) else ("informed", sampler)
    study = definition(search={"flags": SPACE}, budget={"trials": 20, "stop_early": False}, sampler=name)
    done = drive(Study(study, NoStore(), sampler=own, answers=engine), lambda flags: works())
    assert done.journal.stop.reason == "exhausted"
    return {
        (each.config.flags.get("moe-backend"), each.config.flags.get("max-num-seqs"))
        for each in done.journal.trials
    }


@pytest.mark.parametrize("sampler", ["informed", "tpe", "random", optuna.samplers.RandomSampler(seed=0)])
def test_no_sampler_launches_a_refused_config_or_names_the_kernel_that_is_picked_anyway(sampler):
    found = launched(Engine(), sampler)
    assert found == {(kernel, batch) for kernel in (None, "marlin") for batch in (None, 64)}


def test_configs_that_name_other_kernels_are_twins_only_on_the_engines_word():
    assert ("triton", None) in launched(Engine(tells_kernels=False))


def test_where_all_is_refused_a_launch_soon_says_why():
    class RefusesAll(Engine):
        asked = 0

        def refusal(self, config):
            self.asked += 1
            return "no"

    engine = RefusesAll()
    study = definition(search={"flags": {"x": {"low": 1, "high": 10**6}}}, sampler="random")
    done = drive(Study(study, NoStore(), answers=engine), lambda flags: fails("out_of_memory"), launches=2)
    assert len(done.journal.trials) == 2 and engine.asked <= 101


def test_only_the_users_own_choices_are_warned_of():
    def warnings(levers):
        study = definition(search={"flags": SPACE}, budget={"trials": 20, "stop_early": False})
        study = study.model_copy(update={"search": study.search.model_copy(update={"levers": levers})})
        result = result_so_far(drive(Study(study, NoStore(), answers=Engine()), lambda flags: works()))
        assert result.skipped
        return [each for each in result.warnings if "not launched" in each]

    assert any("the engine refuses it: no scales by block." in each for each in warnings([]))
    assert not warnings(list(SPACE))


def test_the_twin_of_a_trial_that_has_left_the_space_is_launched(store):
    def run(kernels):
        space = {"moe-backend": kernels, "max-num-seqs": [None, 64]}
        study = Study(definition(search={"flags": space}), store, answers=Engine())
        return result_so_far(drive(study, lambda flags: works(200 if "max-num-seqs" in flags else 100)))

    assert run(["triton"]).best.flags == {"moe-backend": "triton", "max-num-seqs": 64}
    assert run([None]).best.flags == {"max-num-seqs": 64}
