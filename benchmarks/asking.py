"""What asking the engine adds to a study and to a proposal, on its makers' wheel as if on eight H100s.

    python -m benchmarks.asking [PATH/bin/vllm]

With no path, it installs the newest. The trials' figures are simulated; the answers are vLLM's own.
"""

import json
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

from tests.support import shapes
from tests.support.dummy_model import QWEN3_8B
from tests.support.imagined_cards import ImaginedHost, install
from tests.support.studies import NoStore, works
from tuner.engines.specs import load_spec
from tuner.study.experiments.study import Study
from tuner.study.preparation.asking import with_shared_graphs
from tuner.study.preparation.flag_values import with_checked_values

TRIALS = 20
CASES = {
    "Qwen3-8B": (QWEN3_8B, {}),
    "Qwen3-235B": (shapes.QWEN3_235B_FOR_VLLM, {"tensor-parallel-size": 8}),
}


class Timed:
    def __init__(self, resolver):
        self._resolver, self.seconds = resolver, 0.0

    def ask(self, question, check):
        started = time.perf_counter()
        reply = self._resolver.ask(question, check)
        self.seconds += time.perf_counter() - started
        return reply


def measure(program: Path, name: str, folder: Path) -> None:
    config, flags = CASES[name]
    workload = {"input_tokens": 1000, "output_tokens": 200, "concurrency": 512}
    keys = {"engine": {"flags": flags}, "budget": {"trials": TRIALS, "stop_early": False}, "confirm": False}
    with closing(ImaginedHost(program, "H100", folder)) as host:
        (folder / "config.json").write_text(json.dumps(config))
        spec = load_spec({"model": str(folder), "workload": workload, "allow_lossy": True, **keys})
        started = time.perf_counter()
        definition, answers = host.study(spec)
        definition = with_shared_graphs(with_checked_values(definition, spec, answers.refusals), answers)
        answers.refusal(definition.baseline)
        before_s = time.perf_counter() - started
        answers.resolver = timed = Timed(answers.resolver)
        study = Study(definition.model_copy(update={"gate": None}), NoStore(), answers=answers)
        noise, each_s = random.Random(0), []
        while launch := study.ask():
            each_s.append(timed.seconds)
            timed.seconds = 0.0
            study.tell(launch, works(noise.uniform(90, 110)))
            time.sleep(1)  # a launch takes minutes, in which the engine imports what it found missing
    proposals = each_s[1:]
    print(
        f"{name}: {before_s:.0f} s before the search (target 60); {fmean(proposals):.2f} s a proposal "
        f"(target 1), {max(proposals):.2f} s at most, over {len(proposals)}; "
        f"{len(study.journal.skipped)} reasons to skip"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(sys.argv[1]) if sys.argv[1:] else install("vllm", Path(scratch, "engine"))
        for name in CASES:
            measure(program, name, Path(scratch, name))


if __name__ == "__main__":
    main()
