"""`tuner import`: a spec from a file that starts a server."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.core.errors import BadInput, suggestion
from tuner.deploy.deployment import Deployment, ImportedPod
from tuner.deploy.importing.in_pod import HELM_RELEASE
from tuner.deploy.importing.reading import launches_in, launches_in_file
from tuner.deploy.importing.writing import imported_spec
from tuner.deploy.withheld import withheld_values
from tuner.runtimes.container.runtimes import CONTAINER_RUNTIMES
from tuner.spec.container import KUBERNETES


def import_spec(
    text: str,
    *,
    pick: int = 1,
    env: Mapping[str, str] | None = None,
    args: Sequence[str] | None = None,
    release: str | None = None,
    runtime: str | None = None,
) -> str:
    """The YAML of a spec for the launch command in `text`, or for number `pick` of several.

    `env` and `args` are the variables and arguments that a script is run with. `release` is the Helm
    release of a chart's values. `runtime` starts its trials, in place of what the text is for.
    """
    deployments = launches_in(text, env=_with_release(env or {}, release), args=args)
    return imported_spec(_on(runtime, _picked(deployments, pick))).text


def import_file(
    file: str,
    pick: int,
    env: Sequence[str] = (),
    args: Sequence[str] | None = None,
    release: str | None = None,
    runtime: str | None = None,
) -> tuple[str, list[str]]:
    """The YAML of a spec for command number `pick`, and a line on each command in the file."""
    if not all(re.match(r"[A-Za-z_]\w*=", each) for each in env):
        raise BadInput("--env: expected NAME=VALUE.")
    deployments = launches_in_file(
        file, _with_release(dict(each.split("=", 1) for each in env), release), args
    )
    deployment, summaries = _on(runtime, _picked(deployments, pick)), [each.summary for each in deployments]
    if file == "-" or not os.path.isfile(file):  # a pipe can be read only once
        return imported_spec(deployment, "standard input" if file == "-" else file).text, summaries
    return imported_spec(deployment, file, withheld_values(file, [deployment.model or ""])).text, summaries


def _picked(deployments: Sequence[Deployment], number: int) -> Deployment:
    if not 1 <= number <= len(deployments):
        raise BadInput(f"--pick {number}: expected 1 to {len(deployments)}, the number of commands found.")
    return deployments[number - 1]


def _with_release(env: Mapping[str, str], release: str | None) -> dict[str, str]:
    if release is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", release):
        raise BadInput("--release: expected the name that `helm list` shows, such as vllm.")
    return {**env, HELM_RELEASE: release} if release else dict(env)


def _on(runtime: str | None, deployment: Deployment) -> Deployment:
    if runtime is None:
        return deployment
    if runtime not in CONTAINER_RUNTIMES:
        raise BadInput(f"--runtime: there is no '{runtime[:40]}'. {suggestion(runtime, CONTAINER_RUNTIMES)}")
    if not deployment.image:
        raise BadInput("--runtime starts an image, and this command names none.")
    if runtime != KUBERNETES:
        return replace(deployment, pod=None, container=deployment.container | {"runtime": runtime})
    left_out = [f"its {key}" for key, value in deployment.container.items() if value and key != "ports"]
    return replace(deployment, pod=deployment.pod or ImportedPod({}, left_out))
