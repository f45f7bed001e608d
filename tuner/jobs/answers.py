"""A study's result, in the words that the page shows."""

from tuner.core.units import plain
from tuner.deploy.exports.served import ServedConfig
from tuner.jobs.records import Answer
from tuner.report import explanation, phrases
from tuner.report.html.page import headline
from tuner.results.result import Result


def answer_of(result: Result) -> Answer:
    best, limit = result.best and result.best.config, result.bottlenecks.get("best")
    changes = explanation.changes_of(result)
    return Answer(
        headline=headline(result),
        meaning=" ".join(filter(None, (result.shortfall, explanation.lead(result), phrases.meaning(result)))),
        command=ServedConfig(result, best).command if best else None,
        why=[f"{each.name}={plain(each.new)}: {explanation.worth(each)}" for each in changes],
        limit=limit and f"{limit.evidence} {limit.remedy}",
        warnings=result.warnings,
    )
