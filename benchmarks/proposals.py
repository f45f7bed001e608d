"""How long the default sampler takes to propose, after 100 and 500 simulated trials."""

import random
import time

from benchmarks.search.runs import landscape
from tests.support.studies import NoStore
from tuner.spec.schema import Budget
from tuner.study.experiments.study import Study

TARGETS_S = {100: 1, 500: 5}


def main() -> None:
    land, rng = landscape("h100-32b-no-start"), random.Random(0)
    endless = land.definition().model_copy(update={"budget": Budget(trials=1000, stop_early=False)})
    study, seconds = Study(endless, NoStore()), []
    while len(seconds) < max(TARGETS_S) + 10:
        started = time.perf_counter()
        launch = study.ask()
        seconds.append(time.perf_counter() - started)
        study.tell(launch, land.launch(launch.config, rng))
    for trials, target in TARGETS_S.items():
        print(
            f"at {trials} trials: {max(seconds[trials : trials + 10]):.2f} s, the slowest of 10 (target "
            f"{target} s)"
        )


if __name__ == "__main__":
    main()
