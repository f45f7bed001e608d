"""One namespace of a cluster, through the official client. Objects are plain JSON, as the API has them."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tuner.core.errors import BadInput, MachineFault
from tuner.runtimes.runtime import KubernetesPlace
from tuner.spec.pod import Json

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECT_S, _ANSWER_S, _WATCH_S, _QUIET_LOG_S = 5, 30, 60, 300
_LEAST_KEPT_CONNECTIONS = 8
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
FORBIDDEN, NOT_FOUND, CONFLICT = 403, 404, 409


class Refusal(BadInput):
    """The API server said no, and would say so again."""

    status = 0


def place_of(environ: Mapping[str, str], namespace: str | None) -> KubernetesPlace:
    """kubectl's own cluster and namespace, or else those that this process runs in."""
    from kubernetes import config

    if files := _kubeconfig(environ):
        with _reading(files):
            _, current = config.list_kube_config_contexts(files)
        return KubernetesPlace(current["name"], namespace or current["context"].get("namespace") or "default")
    if "KUBERNETES_SERVICE_HOST" in environ and _OWN_NAMESPACE.exists():
        return KubernetesPlace(None, namespace or _OWN_NAMESPACE.read_text().strip())
    advice = "Set KUBECONFIG as for kubectl. To tune on this machine, import your file with --runtime docker."
    raise BadInput("this spec runs on Kubernetes, and there is no kubeconfig here.", advice)


def _kubeconfig(environ: Mapping[str, str]) -> str:
    """Those of its files that exist, as one text."""
    named = environ.get("KUBECONFIG") or os.path.join(environ.get("HOME", "/"), ".kube", "config")
    return os.pathsep.join(filter(os.path.isfile, named.split(os.pathsep)))


@contextmanager
def _reading(files: str) -> Iterator[None]:
    from kubernetes.config import ConfigException
    from yaml import YAMLError

    try:
        yield
    except (ConfigException, OSError) as error:
        raise BadInput(f"{files} can't be used as a kubeconfig: {error}") from None
    except (YAMLError, TypeError, ValueError):  # whose message may quote a key
        raise BadInput(f"{files} is not a kubeconfig. Check it with `kubectl config view`.") from None


class Cluster:
    """A busy or unreachable API server is tried again for half a minute, and is then a `MachineFault`."""

    def __init__(self, environ: Mapping[str, str], place: KubernetesPlace) -> None:
        from kubernetes import client

        self.place = place
        self._settings = _client_settings(environ, place)
        self._client = client.ApiClient(self._settings)

    def may(self, verb: str, resource: str) -> bool:
        """In its namespace. `resource` is as in a Role, such as pods/log."""
        name, _, part = resource.partition("/")
        wanted = {"namespace": self.place.namespace, "verb": verb, "resource": name, "subresource": part}
        answer = self._call("POST", _ACCESS_REVIEWS, {"spec": {"resourceAttributes": wanted}})
        return bool(answer["status"]["allowed"])

    def nodes(self) -> list[Json] | None:
        """None without the right to read them."""
        found = self._unless((FORBIDDEN,), "GET", "/api/v1/nodes")
        return None if found is None else list(found["items"])

    def pods(self, labels: str = "") -> list[Json]:
        return list(self._call("GET", self._path("pods"), labelSelector=labels)["items"])

    def pod(self, name: str) -> Json | None:
        return self._unless((NOT_FOUND,), "GET", self._path("pods", name))

    def claim(self, name: str) -> Json | None:
        """None too without the right to read it."""
        return self._unless((FORBIDDEN, NOT_FOUND), "GET", self._path("persistentvolumeclaims", name))

    def events_of(self, pod: Json) -> list[Json]:
        """Empty without the right to read them."""
        selector = f"involvedObject.uid={pod['metadata']['uid']}"
        found = self._unless((FORBIDDEN,), "GET", self._path("events"), fieldSelector=selector)
        return list(found["items"]) if found else []

    def create_pod(self, pod: Json, *, only_check: bool = False) -> Json:
        query = {"dryRun": "All"} if only_check else {}
        return self._call("POST", self._path("pods"), pod, fieldValidation="Strict", **query)

    def create_secret(self, secret: Json, *, only_check: bool = False) -> None:
        """Its name is its launch's own, so one that is there was made by an earlier attempt."""
        query = {"dryRun": "All"} if only_check else {}
        self._unless((CONFLICT,), "POST", self._path("secrets"), secret, **query)

    def annotate(self, pod: Json, annotations: Mapping[str, str]) -> None:
        # With its uid, a later Pod of the same name is never changed.
        change = {"metadata": {"uid": pod["metadata"]["uid"], "annotations": dict(annotations)}}
        self._call("PATCH", self._path("pods", pod["metadata"]["name"]), change)

    def delete(self, pod: Json, grace_s: int) -> None:
        """Only that very Pod, and not a later one of its name."""
        options = {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._unless((NOT_FOUND, CONFLICT), "DELETE", self._path("pods", pod["metadata"]["name"]), options)

    def changes_of(self, pod: Json) -> Iterator[Json]:
        """The events of a watch from that state on. It ends after a minute."""
        query = {
            "watch": "true",
            "fieldSelector": f"metadata.name={pod['metadata']['name']}",
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "timeoutSeconds": str(_WATCH_S),
        }
        return map(json.loads, self._lines(self._path("pods"), query, _WATCH_S + _ANSWER_S))

    def log_of(self, pod: Json) -> Iterator[tuple[str, str]]:
        """Each line from the first, with its time. It ends when the container does."""
        path = self._path("pods", pod["metadata"]["name"], "log")
        for line in self._lines(path, {"follow": "true", "timestamps": "true"}, _QUIET_LOG_S):
            at, _, text = line.partition(" ")
            yield at, text

    def attach(self, pod: Json) -> Any:
        """A websocket to its standard input."""
        from kubernetes import client, stream

        api = client.CoreV1Api(client.ApiClient(self._settings))  # which `stream` changes
        attach, name = api.connect_get_namespaced_pod_attach, pod["metadata"]["name"]
        with self._errors():
            return stream.stream(attach, name, self.place.namespace, stdin=True, _preload_content=False)

    def _path(self, *parts: str) -> str:
        return "/api/v1/namespaces/" + "/".join(
            quote(part, safe="") for part in (self.place.namespace, *parts)
        )

    def _call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        with self._errors():
            return dict(json.loads(self._answer(method, path, query, body, _ANSWER_S).data))

    def _unless(
        self, statuses: tuple[int, ...], method: str, path: str, body: Json | None = None, **query: str
    ) -> Json | None:
        try:
            return self._call(method, path, body, **query)
        except Refusal as refusal:
            if refusal.status in statuses:
                return None
            raise

    def _lines(self, path: str, query: Mapping[str, str], silence_s: float) -> Iterator[str]:
        with self._errors(), closing(self._answer("GET", path, query, None, silence_s)) as answer:
            for line in answer:
                yield line.decode(errors="replace").removesuffix("\n")

    def _answer(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None, silence_s: float
    ) -> Any:
        """Not by the client's typed methods, which refuse a field that is newer than they are."""
        from kubernetes.client import ApiException

        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        answer = self._client.call_api(*request, _request_timeout=(_CONNECT_S, silence_s))
        if answer.status >= 300:
            answer.read()
            raise ApiException(http_resp=answer)
        return answer.response

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        server = f"the Kubernetes API at {self._settings.host}"
        try:
            yield
        except ApiException as error:
            said = _message_of(error)
            if error.status == 429 or not 400 <= error.status < 500:
                raise MachineFault(f"{server} failed: {said}") from None
            refusal = Refusal(f"Kubernetes refuses: {said}")
            refusal.status = error.status
            raise refusal from None
        except (HTTPError, OSError) as error:
            why = getattr(error, "reason", None) or error
            raise MachineFault(f"{server} does not answer: {why}") from None


def _client_settings(environ: Mapping[str, str], place: KubernetesPlace) -> Any:
    from kubernetes import client, config
    from urllib3 import Retry

    settings = client.Configuration()
    if place.context is None:
        config.load_incluster_config(settings)
    else:
        # A credential plugin inherits this, and Ray gives its workers a home of their own.
        if "HOME" in environ:
            os.environ["HOME"] = environ["HOME"]
        with _reading(files := _kubeconfig(environ)):
            config.load_kube_config(files, place.context, settings, persist_config=False)
    settings.connection_pool_maxsize = _LEAST_KEPT_CONNECTIONS
    # Each request here may be sent twice: a Pod's name and uid make sure of that.
    settings.retries = Retry(
        total=8,
        connect=3,
        other=1,
        allowed_methods=None,
        status_forcelist=(429, 500, 502, 503, 504),
        backoff_factor=0.25,
        backoff_max=8,
        raise_on_status=False,
    )
    return settings


def _message_of(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])[:600]
    except (ValueError, TypeError, LookupError):
        return f"{error.status} {error.reason}"
