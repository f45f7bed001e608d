"""The benchmark's tables and plot."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.search.landscapes import MOST_LAUNCHES
from benchmarks.search.lever_scenes import LEVER_SCENES
from benchmarks.search.rivals import RIVALS
from benchmarks.search.runs import LEVER_RIVALS, OURS, TABLE, landscape, true_front
from benchmarks.search.scenes import SCENES
from benchmarks.search.scoring import TARGET, share_of

Row = dict[str, Any]
DEFAULTS_BEST = "l40s-defaults-best"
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


def _launches(row: Row) -> int:
    """Where the defaults are best, what counts is when it stops, and Optuna's samplers never do."""
    if row["scene"] != DEFAULTS_BEST:
        return row["launches"]
    return row["stopped_after"] if row["strategy"] in (*OURS, "grid") else MOST_LAUNCHES


def _line(*cells: object) -> str:
    return "| " + " | ".join(f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


def _share(runs: Sequence[Row], part: str, whole: str) -> float:
    return sum(run[part] for run in runs) / sum(run[whole] for run in runs)


def tables(rows: Sequence[Row]) -> Iterator[str]:
    names, ratios = ["tuner", *RIVALS], {}
    yield from (_line("Median launches", *names, "tuner / best"), _line(*["---"] * (len(names) + 2)))
    for scene in (*SCENES, TABLE):
        launches = {name: median(map(_launches, runs)) for name in names if (runs := _of(rows, scene, name))}
        ratios[scene] = launches["tuner"] / min(value for name, value in launches.items() if name != "tuner")
        mark = " (kept out)" if scene in SCENES and SCENES[scene].is_kept_out else ""
        yield _line(scene + mark, *(launches.get(name, "") for name in names), f"{ratios[scene]:.2f}")
    yield f"\nMedian ratio over the scenes: {median(ratios[scene] for scene in SCENES):.2f}\n"
    yield _line(
        "Median over the scenes",
        "Launches",
        "Device hours",
        "Runs that arrive",
        "Failed launches",
        "In whole runs",
    )
    yield _line(*["---"] * 6)
    for name in (*OURS, *RIVALS):
        groups = [_of(rows, scene, name) for scene in SCENES]
        searched = [runs for runs in groups if runs[0]["scene"] != DEFAULTS_BEST]
        yield _line(
            name,
            median(median(map(_launches, runs)) for runs in groups),
            round(median(median(run["device_hours"] for run in runs) for runs in searched), 1),
            f"{np.mean([run['launches'] < MOST_LAUNCHES for runs in searched for run in runs]):.0%}",
            f"{median(_share(runs, 'failed', 'made') for runs in searched):.1%}",
            f"{median(_share(runs, 'failed_in_all', 'stopped_after') for runs in groups):.1%}"
            if name in OURS
            else "",
        )
    yield from _lever_table(rows)
    yield ""
    for scene in (*SCENES, TABLE):
        ours = _of(rows, scene, "tuner")
        blurred = [
            median(map(_launches, runs)) for name in list(OURS)[1:] if (runs := _of(rows, scene, name))
        ]
        yield (
            f"{scene}: {sum(run['launches'] < MOST_LAUNCHES for run in ours)} of {len(ours)} arrive, "
            f"{_share(ours, 'failed', 'made'):.1%} of launches fail, it stops after "
            f"{median(r['stopped_after'] for r in ours):g}, "
            f"a config works by launch {max(run['first_working'] for run in ours)}; with wrong estimates "
            f"{blurred}"
        )


def _lever_table(rows: Sequence[Row]) -> Iterator[str]:
    names = ["tuner", *LEVER_RIVALS]
    columns = ["Settings", "Without its lever", *names, "Share at 15", "Runs that arrive", "Stops after"]
    yield from ("", _line("In the default space", *columns), _line(*["---"] * (len(columns) + 1)))
    for name, scene in LEVER_SCENES.items():
        land, ours = landscape(name), _of(rows, name, "tuner")
        without = share_of(
            true_front(name), (p for each in land.configs(scene.lever) for p in land.truth(each))
        )
        yield _line(
            name,
            len(land.study.search.levers) + bool(scene.siblings),
            f"{without:.0%}",
            *(median(map(_launches, _of(rows, name, each))) for each in names),
            f"{median([share for n, share in run['progress'] if n <= 15][-1] for run in ours):.0%}",
            f"{np.mean([run['launches'] < MOST_LAUNCHES for run in ours]):.0%}",
            median(run["stopped_after"] for run in ours),
        )
    for title, scenes in (("these", LEVER_SCENES), ("all", SCENES | LEVER_SCENES)):
        medians = [median(map(_launches, _of(rows, scene, "tuner"))) for scene in scenes]
        yield f"\nMedian over {title} {len(scenes)} scenes: {median(medians):g}"


def draw(rows: Sequence[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}
    scenes = [scene for scene in (*SCENES, TABLE) if scene != DEFAULTS_BEST]
    figure, panels = plt.subplots(3, 3, figsize=(9, 7), sharex=True, sharey=True, layout="constrained")
    launches = np.arange(1, MOST_LAUNCHES + 1)
    for panel, scene in zip(panels.flat, scenes, strict=True):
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
        kind = "recorded" if scene == TABLE else "simulated" + ", kept out" * SCENES[scene].is_kept_out
        panel.axhline(TARGET, color="black", lw=0.5, ls=":")
        panel.set(title=f"{scene} ({kind})", xscale="log", ylim=(0, 1.02))
        panel.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
    figure.legend(
        *panels.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(_COLOURS)
    )
    figure.supxlabel("Launches")
    figure.supylabel("Share of the true hypervolume (median over seeds)")
    figure.savefig(path, metadata={"Date": None})
