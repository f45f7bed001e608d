"""GitLab, from a job of GitLab CI. The job's own token can't comment, so it takes an access token."""

from collections.abc import Iterator, Mapping

from tuner.forges.forge import Forge, Proposal, Remote, required


class GitLab(Forge):
    name = "GitLab"

    def __init__(self, environ: Mapping[str, str]) -> None:
        token = required(environ, "GITLAB_TOKEN")
        super().__init__(required(environ, "CI_API_V4_URL"), token)
        self._requests = f"/projects/{required(environ, 'CI_PROJECT_ID')}/merge_requests"
        self.request = int(environ.get("CI_MERGE_REQUEST_IID") or 0) or None
        self.branch = environ.get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or required(
            environ, "CI_COMMIT_REF_NAME"
        )
        self.remote = Remote(f"{required(environ, 'CI_PROJECT_URL')}.git", "oauth2", token)
        self.job_url = environ.get("CI_JOB_URL", "")

    def own_comments(self) -> Iterator[tuple[int, str]]:
        user = self._call("GET", "/user")
        for note in self._all(f"{self._requests}/{self.request}/notes"):
            if note["author"]["id"] == user["id"]:
                yield note["id"], note["body"]

    def write_comment(self, comment_id: int | None, text: str) -> None:
        notes = f"{self._requests}/{self.request}/notes"
        if comment_id:
            self._call("PUT", f"{notes}/{comment_id}", json={"body": text})
        else:
            self._call("POST", notes, json={"body": text})

    def proposal_from(self, branch: str) -> Proposal | None:
        found = self._call("GET", self._requests, params={"source_branch": branch, "state": "opened"})
        own = (each for each in found if each["source_project_id"] == each["target_project_id"])
        return next((Proposal(each["iid"], each["web_url"]) for each in own), None)

    def write_proposal(self, earlier: Proposal | None, branch: str, title: str, text: str) -> Proposal:
        fields = {"title": title, "description": text}
        if earlier:
            written = self._call("PUT", f"{self._requests}/{earlier.number}", json=fields)
        else:
            branches = {"source_branch": branch, "target_branch": self.branch, "remove_source_branch": True}
            written = self._call("POST", self._requests, json=fields | branches)
        return Proposal(written["iid"], written["web_url"])

    def close_proposal(self, proposal: Proposal) -> None:
        self._call("PUT", f"{self._requests}/{proposal.number}", json={"state_event": "close"})
