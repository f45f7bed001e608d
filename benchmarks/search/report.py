"""The benchmark's tables and plot."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.search.landscapes import MOST_LAUNCHES
from benchmarks.search.lever_scenes import LEVER_SCENES
from benchmarks.search.predicted import PREDICTED_SCENES
from benchmarks.search.recording import TABLES
from benchmarks.search.rivals import RIVALS
from benchmarks.search.runs import BY_DEFAULT, OURS, landscape, true_front
from benchmarks.search.scenes import SCENES
from benchmarks.search.scoring import TARGET, share_of

Row = dict[str, Any]
DEFAULTS_BEST = "l40s-defaults-best"
_WITH_A_GAIN = [scene for scene in SCENES if scene != DEFAULTS_BEST]
_COLOURS = {
    "tuner": "#c0392b",
    "gp": "#2471a3",
    "tpe-pruned": "#229954",
    "tpe-fail": "#7d3c98",
    "nsga2-fail": "#b9770e",
    "random": "#707b7c",
    "grid": "#17202a",
}


def _of(rows: Sequence[Row], scene: str, strategy: str) -> list[Row]:
    return [row for row in rows if (row["scene"], row["strategy"]) == (scene, strategy)]


def _launches(rows: Sequence[Row], scene: str, strategy: str) -> float | str:
    runs = _of(rows, scene, strategy)
    return median(run["launches"] for run in runs) if runs else ""


def _when_it_stops(rows: Sequence[Row], scene: str) -> str:
    runs = _of(rows, scene, BY_DEFAULT)
    return (
        f"{median(r['progress'][-1][1] for r in runs):.0%} after {median(r['stopped_after'] for r in runs):g}"
    )


def _line(*cells: object) -> str:
    return "| " + " | ".join(f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


def tables(rows: Sequence[Row]) -> Iterator[str]:
    names = ["tuner", *RIVALS]
    yield from (_line("Scene", *names, "Where it stops"), _line(*["---"] * (len(names) + 2)))
    for scene in (*_WITH_A_GAIN, *PREDICTED_SCENES, *TABLES, *LEVER_SCENES):
        yield _line(scene, *(_launches(rows, scene, name) for name in names), _when_it_stops(rows, scene))
    yield from (
        "",
        _line("Strategy", "Launches", "Runs that arrive", "Launches that fail"),
        _line(*["---"] * 4),
    )
    for name in (*OURS, *RIVALS):
        groups = [_of(rows, scene, name) for scene in _WITH_A_GAIN]
        yield _line(
            name,
            median(median(run["launches"] for run in runs) for runs in groups),
            f"{np.mean([run['launches'] < MOST_LAUNCHES for runs in groups for run in runs]):.0%}",
            f"{median(sum(r['failed'] for r in runs) / sum(r['made'] for r in runs) for runs in groups):.1%}",
        )
    rescued = max(run["first_working"] for scene in SCENES for run in _of(rows, scene, "tuner"))
    yield f"\nA config works by launch {rescued}."
    for name, scene in LEVER_SCENES.items():
        land = landscape(name)
        without = share_of(
            true_front(name), (p for each in land.configs(scene.lever) for p in land.truth(each))
        )
        yield f"{name}: {without:.0%} of the front needs no {', '.join(scene.lever)}."


def draw(rows: Sequence[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}
    scenes = [*_WITH_A_GAIN, *PREDICTED_SCENES, *TABLES]
    figure, panels = plt.subplots(4, 4, figsize=(10, 8), sharex=True, sharey=True, layout="constrained")
    launches = np.arange(1, MOST_LAUNCHES + 1)
    for panel, scene in zip(panels.flat, scenes, strict=False):
        for name, colour in _COLOURS.items():
            steps = [np.array(run["progress"]) for run in _of(rows, scene, name)]
            if curves := [each[np.searchsorted(each[:, 0], launches, "right") - 1, 1] for each in steps]:
                panel.plot(
                    launches,
                    np.median(curves, axis=0),
                    color=colour,
                    label=name,
                    lw=2 if name == "tuner" else 1,
                )
        kind = "recorded" if scene in TABLES else "predicted" if scene in PREDICTED_SCENES else "simulated"
        panel.axhline(TARGET, color="black", lw=0.5, ls=":")
        panel.set(title=f"{scene} ({kind})", xscale="log", ylim=(0, 1.02))
        panel.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
    for panel in panels.flat[len(scenes) :]:
        panel.set_axis_off()
    figure.legend(
        *panels.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(_COLOURS)
    )
    figure.supxlabel("Launches")
    figure.supylabel("Share of the true hypervolume (median over seeds)")
    figure.savefig(path, metadata={"Date": None})
