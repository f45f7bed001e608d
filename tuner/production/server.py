"""The HTTP server that metrics are read from. No message holds its password or its token."""

from collections.abc import Mapping
from contextlib import closing
from urllib.parse import urlsplit

import httpx

from tuner.core.errors import BadInput, MachineFault
from tuner.core.hosts import is_loopback_host

_TIMEOUT = httpx.Timeout(130, connect=10)  # Prometheus gives a query two minutes
_MOST_BYTES = 200 << 20


class Server:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url)
            self.shown = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            self._url = httpx.URL(url)
        except (ValueError, httpx.InvalidURL):
            raise BadInput("expected a server's URL, such as http://prometheus:9090.") from None
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput("the token has characters that no token has. Was it pasted with a line break?")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        takes_a_proxy = not is_loopback_host(self._url.host)
        self._client = httpx.Client(headers=headers, timeout=_TIMEOUT, trust_env=takes_a_proxy)

    def close(self) -> None:
        self._client.close()

    def get(self, route: str, query: Mapping[str, str] | None = None) -> tuple[int, str]:
        """Its status and its text. A redirect is not followed, since the token would go along."""
        url = self._url.copy_with(path=self._url.path.rstrip("/") + route)
        try:
            request = self._client.build_request("GET", url, params=query)
            with closing(self._client.send(request, stream=True)) as answer:
                body = bytearray()
                for part in answer.iter_bytes():
                    body += part
                    if len(body) > _MOST_BYTES:
                        problem = f"{self.shown} answers with over {_MOST_BYTES >> 20} MB."
                        raise BadInput(problem, "Choose fewer replicas with --label.")
        except httpx.HTTPError as error:
            raise MachineFault(f"{self.shown} does not answer: {error or type(error).__name__}.") from None
        if answer.status_code in (401, 403):
            advice = "Give its bearer token with --token, or in PROMETHEUS_TOKEN."
            raise BadInput(f"{self.shown} refuses the request, with status {answer.status_code}.", advice)
        return answer.status_code, body.decode(errors="replace")
