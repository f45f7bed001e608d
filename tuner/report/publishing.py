"""The comment and the pull request that `tuner publish` writes."""

from collections.abc import Sequence
from urllib.parse import quote

from tuner.report.fleet import markdown
from tuner.report.markup import markdown_text
from tuner.results.fleet import Fleet

_MOST_REMARKS, _LONGEST_REMARK = 20, 500


def comment_text(fleet: Fleet | None, proposal_url: str | None, remarks: Sequence[str], job_url: str) -> str:
    if fleet is None:
        return f"## ⚠️ The retune did not finish\n\nNothing has passed. See {_link('its log', job_url)}.\n"
    proposed = (
        f"The accepted configs are in {_link('a change to review', proposal_url)}." if proposal_url else ""
    )
    return _text(fleet, proposed, remarks, job_url)


def proposal_text(fleet: Fleet, remarks: Sequence[str], job_url: str) -> str:
    return _text(
        fleet, "Each run of the job writes this branch anew, so commit nothing to it.", remarks, job_url
    )


def _text(fleet: Fleet, lead: str, remarks: Sequence[str], job_url: str) -> str:
    items = [f"- {markdown_text(remark[:_LONGEST_REMARK])}" for remark in remarks[:_MOST_REMARKS]]
    more = "has the other remarks" if remarks[_MOST_REMARKS:] else "has the reports and the engines' logs"
    blocks = [lead, "\n".join(items), f"{_link('The job', job_url)} {more}."]
    return markdown(fleet, after_the_table="\n\n".join(filter(None, blocks)))


def _link(text: str, url: str) -> str:
    return f"[{text}]({quote(url, safe=':/?=&%')})" if url else text
