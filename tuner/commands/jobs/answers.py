"""A study's result, in the words that the page shows."""

from tuner.analysis import explaining_text, phrases, unpack
from tuner.analysis.result import Result
from tuner.commands.jobs.records import Answer
from tuner.exports.deployment import Deployment
from tuner.exports.report.page import headline


def answer_of(result: Result) -> Answer:
    best, limit = result.best and unpack.config_of(result.best), result.bottlenecks.get("best")
    changes = explaining_text.changes_of(result)
    return Answer(
        headline=headline(result),
        meaning=" ".join(
            filter(None, (result.shortfall, explaining_text.lead(result), phrases.meaning(result)))
        ),
        command=Deployment(result, best).command if best else None,
        why=[f"{each.name}={phrases.plain(each.new)}: {explaining_text.worth(each)}" for each in changes],
        limit=limit and f"{limit.evidence} {limit.remedy}",
        warnings=result.warnings,
    )
