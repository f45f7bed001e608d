"""Each sampler's answer against the device time that it has had."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

Progress = Sequence[tuple[float, float]]  # by trial, the device hours and the leader's share of the best
_LABELS = {"informed": "tuner", "tpe": "Optuna's TPE", "gp": "Optuna's GP"}
_HOURS = np.linspace(0.25, 8, 125)


def share_after(progress: Progress, hours: float) -> float:
    """Until a trial has ended, the answer is the baseline."""
    return next((share for spent, share in reversed(progress) if spent <= hours), progress[0][1])


def draw(studies: Mapping[str, Sequence[Progress]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10}
    figure, panel = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    for sampler, runs in studies.items():
        means = [100 * np.mean([share_after(run, hours) for run in runs]) for hours in _HOURS]
        panel.plot(_HOURS, means, label=_LABELS.get(sampler, sampler))
    panel.set(
        title=f"Mean of {len(runs)} simulated deployments",
        xlabel="Device hours",
        ylabel="True throughput, % of the best config's",
        xlim=(0, _HOURS[-1]),
        ylim=(None, 100),
    )
    panel.grid(alpha=0.3)
    panel.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})
