"""The page of `tuner compare`: several studies' fronts on one plot."""

from typing import Any

from tuner.report.compare import comparison_notes, comparison_rows, difference_rows
from tuner.report.html.charts import USUAL_AXES, label, usual_axes
from tuner.report.html.rendering import render


def comparison_html(found: dict[str, Any]) -> str:
    from plotly.offline import get_plotlyjs

    studies = found["studies"]
    present = {name for study in studies for point in study["front"] for name in point["metrics"]}
    wanted = dict.fromkeys([*(n for s in studies for n in (*s["objectives"], *s["slo"])), *USUAL_AXES])
    metrics = [name for name in wanted if name in present]
    axes = dict(zip("xy", usual_axes(metrics), strict=True))
    fronts = [
        {
            "label": study["label"],
            "points": [
                {key: point[key] for key in ("trial", "load", "metrics")} | {"isBest": point == study["best"]}
                for point in study["front"]
            ],
        }
        for study in studies
    ]
    return render(
        "comparison.html",
        studies=studies,
        rows=comparison_rows(found),
        differences=difference_rows(found),
        notes=list(comparison_notes(found)),
        is_like_for_like=not found["differences"],
        data={"labels": {name: label(name) for name in metrics}, "axes": axes, "fronts": fronts},
        plotly=get_plotlyjs() if metrics else "",
    )
