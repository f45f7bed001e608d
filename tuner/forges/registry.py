"""Which forge runs this job."""

from collections.abc import Mapping

from tuner.core.errors import BadInput
from tuner.forges.forge import Forge
from tuner.forges.github import GitHub
from tuner.forges.gitlab import GitLab


def forge_of(environ: Mapping[str, str]) -> Forge:
    if environ.get("GITHUB_ACTIONS"):
        return GitHub(environ)
    if environ.get("GITLAB_CI"):
        return GitLab(environ)
    raise BadInput("this is no job of GitHub Actions or GitLab CI, so there is nowhere to publish.")
