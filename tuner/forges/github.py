"""GitHub, from a job of GitHub Actions."""

import re
from collections.abc import Iterator, Mapping

from tuner.forges.forge import Forge, Proposal, Remote, required


class GitHub(Forge):
    name = "GitHub"

    def __init__(self, environ: Mapping[str, str]) -> None:
        token, repository = required(environ, "GITHUB_TOKEN"), required(environ, "GITHUB_REPOSITORY")
        super().__init__(required(environ, "GITHUB_API_URL"), token)
        self._repository, self._owner = f"/repos/{repository}", repository.partition("/")[0]
        home = f"{required(environ, 'GITHUB_SERVER_URL')}/{repository}"
        of_a_request = re.fullmatch(r"refs/pull/(\d+)/merge", environ.get("GITHUB_REF", ""))
        self.request = int(of_a_request[1]) if of_a_request else None
        self.branch = environ.get("GITHUB_HEAD_REF") or required(environ, "GITHUB_REF_NAME")
        self.remote = Remote(f"{home}.git", "x-access-token", token)
        self.job_url = f"{home}/actions/runs/{environ.get('GITHUB_RUN_ID', '')}"

    def own_comments(self) -> Iterator[tuple[int, str]]:
        user = self._call("GET", "/user", may_be_refused=True)  # a workflow's own token has no user
        for comment in self._all(f"{self._repository}/issues/{self.request}/comments"):
            author = comment["user"] or {}
            is_own = author.get("id") == user["id"] if user else author.get("type") == "Bot"
            if is_own:
                yield comment["id"], comment["body"]

    def write_comment(self, comment_id: int | None, text: str) -> None:
        if comment_id:
            self._call("PATCH", f"{self._repository}/issues/comments/{comment_id}", json={"body": text})
        else:
            self._call("POST", f"{self._repository}/issues/{self.request}/comments", json={"body": text})

    def proposal_from(self, branch: str) -> Proposal | None:
        asked = {"head": f"{self._owner}:{branch}", "state": "open"}
        found = self._call("GET", f"{self._repository}/pulls", params=asked)
        return Proposal(found[0]["number"], found[0]["html_url"]) if found else None

    def write_proposal(self, earlier: Proposal | None, branch: str, title: str, text: str) -> Proposal:
        route, fields = f"{self._repository}/pulls", {"title": title, "body": text}
        if earlier:
            written = self._call("PATCH", f"{route}/{earlier.number}", json=fields)
        else:
            written = self._call("POST", route, json=fields | {"head": branch, "base": self.branch})
        return Proposal(written["number"], written["html_url"])

    def close_proposal(self, proposal: Proposal) -> None:
        self._call("PATCH", f"{self._repository}/pulls/{proposal.number}", json={"state": "closed"})
