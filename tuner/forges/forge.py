"""What is asked of a forge. Its address, its repository and its token come from the CI job's variables."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import httpx

from tuner.core.errors import BadInput, MachineFault
from tuner.core.hosts import is_loopback_host

_PAGE = 100


class Proposal(NamedTuple):
    """A pull request, or a merge request."""

    number: int
    url: str


class Remote(NamedTuple):
    url: str
    user: str
    token: str


class Forge(ABC):
    name: str
    request: int | None  # the pull request that the job runs for
    branch: str  # that it runs on
    remote: Remote
    job_url: str

    def __init__(self, api: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise BadInput(f"the token is not plain ASCII, so it is not one of {self.name}'s.")
        uses_proxy = not is_loopback_host(httpx.URL(api).host)
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=api, headers=headers, timeout=60, trust_env=uses_proxy)

    @abstractmethod
    def own_comments(self) -> Iterator[tuple[int, str]]:
        """The id and text of each that this token wrote. Anyone could copy a marker into their own."""

    @abstractmethod
    def write_comment(self, comment_id: int | None, text: str) -> None: ...

    @abstractmethod
    def proposal_from(self, branch: str) -> Proposal | None:
        """The open one."""

    @abstractmethod
    def write_proposal(self, earlier: Proposal | None, branch: str, title: str, text: str) -> Proposal: ...

    @abstractmethod
    def close_proposal(self, proposal: Proposal) -> None: ...

    def _call(self, method: str, route: str, *, may_be_refused: bool = False, **request: Any) -> Any:
        try:
            answer = self._http.request(method, route, **request)
            if answer.is_success:
                return answer.json()
        except (httpx.HTTPError, ValueError) as error:
            raise MachineFault(f"{self.name} gave no answer to {method} {route} ({error}).") from None
        if may_be_refused and answer.status_code == httpx.codes.FORBIDDEN:
            return None
        problem = f"{self.name} answered {method} {route} with {answer.status_code}: {answer.text[:200]!r}."
        if answer.is_server_error or answer.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise MachineFault(problem)
        raise BadInput(problem, "The token must be able to comment, to push, and to open pull requests.")

    def _all(self, route: str) -> Iterator[Any]:
        for page in itertools.count(1):
            found = self._call("GET", route, params={"per_page": _PAGE, "page": page})
            yield from found
            if len(found) < _PAGE:
                return


def required(environ: Mapping[str, str], name: str) -> str:
    if not (value := environ.get(name, "").strip()):
        raise BadInput(f"{name} is not set in this job.")
    return value
