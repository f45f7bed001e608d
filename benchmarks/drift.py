"""How often `drift` calls for a retune, on seeded traffic whose truth is known. It is all simulated."""

import math
import sys

import numpy as np

from tests.support.production import observed_of, served
from tuner.production.drift import Tuned, checks_of

RUNS, DAY_S = 400, 86_400
MOST_FALSE_ALARMS, FEWEST_CAUGHT = 0.05, 0.95
# By what has changed: the factor on prompts, and today's true peak as a share of the capacity.
CASES = {
    "nothing, with a peak at 50% to 100% of the capacity": (1.0, (0.5, 1.0)),
    "prompts grew by half": (1.5, (0.5, 1.0)),
    "the peak is 10% to 100% past the capacity": (1.0, (1.1, 2.0)),
    "the peak is 0% to 10% past it": (1.0, (1.0, 1.1)),
}


def is_due(seed: int, growth: float, load: tuple[float, float]) -> bool:
    rng = np.random.default_rng(seed)
    capacity, replicas = math.exp(rng.uniform(math.log(0.3), math.log(5))), int(rng.integers(1, 5))
    inputs, outputs, hit_rate = rng.uniform(200, 4000), rng.uniform(50, 600), rng.uniform(0, 0.7)
    spread, peak = rng.uniform(0.3, 1.2), capacity * rng.uniform(*load)
    # What was tuned on is a sample too.
    sample = served(rng, int(rng.integers(500, 10_000)), 1, inputs=inputs, outputs=outputs, spread=spread)
    tuned = Tuned(
        input_tokens=sample.inputs.mean(),
        output_tokens=sample.outputs.mean(),
        requests=len(sample.times),
        hit_rate=hit_rate,
        shared_prefix=hit_rate,
        capacity=capacity,
        engine_version="1",
        slo={"ttft_p95_ms": 500},
    )
    # The same traffic still differs by a few percent from day to day.
    today = {"inputs": growth * inputs * rng.lognormal(0, 0.04), "outputs": outputs * rng.lognormal(0, 0.04)}
    today |= {"hit_rate": hit_rate + rng.normal(0, 0.03), "spread": spread}

    def rate(at: np.ndarray) -> np.ndarray:
        return peak * (0.6 - 0.4 * np.cos(2 * math.pi * at / DAY_S))

    observed = observed_of([served(rng, DAY_S, rate, **today) for _ in range(replicas)], DAY_S)
    return any(check.state == "moved" for check in checks_of(tuned, observed))


def main() -> int:
    first = int(sys.argv[1]) if sys.argv[1:] else 20_000
    shares = [
        np.mean([is_due(seed, *case) for seed in range(first, first + RUNS)]) for case in CASES.values()
    ]
    for name, share in zip(CASES, shares, strict=True):
        print(f"{share:.1%} call for a retune where {name}")
    return int(shares[0] > MOST_FALSE_ALARMS or min(shares[1:3]) < FEWEST_CAUGHT)


if __name__ == "__main__":
    sys.exit(main())
