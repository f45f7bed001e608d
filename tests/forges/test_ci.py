"""The steps of the GitHub action and the GitLab job, against a mock of each forge and a bare repository."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.fleets import FLAGS, FORGE_TOKEN, git, mock_forge, tuned_fleet
from tests.support.lab import Lab
from tests.support.programs import installed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("forges")]
PROJECT = Path(__file__).parents[2]
ACTION, JOB = PROJECT / "integrations/github/action.yml", PROJECT / "integrations/gitlab/retune.yml"
WORKFLOW = PROJECT / "docs/retune.yml"
ODD_NAME = "::error::@all <b>$(touch pwned)"


def test_actionlint_accepts_the_workflow_with_the_action(tmp_path):
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copytree(ACTION.parent, tmp_path / "action")

    def lint(text):
        own = re.sub(r"OWNER/tuner/\S+", "./action", text)
        (tmp_path / ".github/workflows/retune.yml").write_text(own)
        program = installed("actionlint", "actionlint", "actionlint")
        return subprocess.run([program], cwd=tmp_path, capture_output=True, text=True).stdout

    assert lint(WORKFLOW.read_text()) == ""
    assert "result" in lint(WORKFLOW.read_text().replace("results:", "result:"))


@pytest.mark.parametrize(("line", "output"), [("vllm==0.32.0", "install"), ("team/vllm:v0.32.0", "image")])
def test_the_workflow_hands_the_pin_to_the_action(lab, line, output):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    pin = lab.folder / workflow["env"]["PIN"]
    pin.parent.mkdir()
    pin.write_text(f"# the engine\r\n{line}  # pinned\r\n")
    lab.env |= workflow["env"] | {"GITHUB_OUTPUT": "outputs"}
    lab.tuner("-ec", workflow["jobs"]["retune"]["steps"][1]["run"], command=["bash"])
    assert (lab.folder / "outputs").read_text() == f"{output}={line}\n"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("ci")).with_exact_figures()
    tuned_fleet(lab, {"chat": {"token-ms": 40}, "code": {"token-ms": 40}})
    return lab


@pytest.fixture
def repository(lab, tuned):
    """One result has a folder with an odd name, and a flag that the search can better."""
    shutil.copytree(tuned.folder / "deploy", lab.folder / "deploy")
    (lab.folder / "deploy/code").rename(lab.folder / "deploy" / ODD_NAME)
    servers = {
        name: {"image": "vllm/vllm-openai", "command": f"{tuned.folder}/models/{name} --token-ms 40"}
        for name in ("chat", "code")
    }
    (lab.folder / "compose.yaml").write_text("# ours\n" + yaml.safe_dump({"services": servers}, width=999))
    git(lab.folder, "init", "-q", "-b", "upgrade")
    git(lab.folder, "add", "deploy", "compose.yaml")
    git(lab.folder, "commit", "-qm", "Upgrade")
    git(lab.folder, "init", "-q", "--bare", "forge/acme/llm.git")
    (lab.folder / "bin").mkdir()
    exact = "from tests.support import exact_figures; exact_figures.install(); "
    exact += "from tuner.__main__ import main; main()"
    (lab.folder / "bin/tuner").write_text(f'#!/bin/sh\nexec {sys.executable} -c "{exact}" "$@"\n')
    (lab.folder / "bin/tuner").chmod(0o755)
    lab.env |= {"PATH": f"{lab.folder}/bin:{os.environ['PATH']}", "PYTHONPATH": str(PROJECT)}
    return lab.folder / "forge/acme/llm.git"


def run_action(lab, forge, inputs):
    """As a runner does. It returns the exit status of the last step that ran, and the log."""
    action, outputs = yaml.safe_load(ACTION.read_text()), lab.folder / "outputs"
    outputs.write_text("")
    known = {f"inputs.{name}": about.get("default", "") for name, about in action["inputs"].items()}
    known |= {f"inputs.{name}": value for name, value in (inputs | {"token": FORGE_TOKEN}).items()}
    env = lab.env | {
        "GITHUB_ACTIONS": "true",
        "GITHUB_OUTPUT": str(outputs),
        "RUNNER_TEMP": str(lab.folder),
        "GITHUB_API_URL": forge.url,
        "GITHUB_SERVER_URL": f"file://{lab.folder}/forge",
        "GITHUB_REPOSITORY": "acme/llm",
        "GITHUB_REF": "refs/pull/7/merge",
        "GITHUB_HEAD_REF": "upgrade",
    }
    log = ""
    for step in action["runs"]["steps"]:
        assert "${{" not in step["run"]  # an input would become code
        known |= {f"steps.retune.outputs.{k}": v for k, v in re.findall(r"(.*?)=(.*)", outputs.read_text())}
        own = {name: known[value.strip("${} ")] for name, value in step.get("env", {}).items()}
        done = shell(lab, step["run"], env | own)
        log += done.stdout
        if done.returncode:
            break
    return done.returncode, log


def run_job(lab, forge, inputs):
    job = yaml.safe_load(JOB.read_text())[".tuner-retune"]
    env = lab.env | job["variables"] | {f"RETUNE_{name.upper()}": value for name, value in inputs.items()}
    env |= {
        "GITLAB_CI": "true",
        "GITLAB_TOKEN": FORGE_TOKEN,
        "CI_API_V4_URL": f"{forge.url}/api/v4",
        "CI_PROJECT_ID": "5",
        "CI_PROJECT_URL": f"file://{lab.folder}/forge/acme/llm",
        "CI_MERGE_REQUEST_IID": "7",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "upgrade",
    }
    done = shell(lab, "\n".join(job["script"]), env)
    return done.returncode, done.stdout


def shell(lab, script, env):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=lab.folder, env=env, **streams)


@pytest.mark.parametrize("run", [run_action, run_job])
def test_an_upgrade_is_gated_with_one_comment_and_one_change_to_review(lab, repository, run):
    def inputs(*options, **traits):
        command = lab.build("new", version="2.0.0", flags=FLAGS, **traits)
        into = f"deploy/chat=compose.yaml#chat\r\ndeploy/{ODD_NAME}=compose.yaml\n"
        return {"results": "deploy\n", "into": into, "options": "\n".join([f"--command={command}", *options])}

    with mock_forge() as forge:
        earlier = [dict(each) for each in forge.comments]
        status, log = run(lab, forge, inputs("--set=search.flags={token-ms: [10]}"))
        assert status == 0, log
        [comment], [proposal] = forge.comments[len(earlier) :], forge.proposals
        assert "2 results: 2 unchanged" in comment["body"]
        assert proposal["html_url"] in comment["body"]
        assert not re.search(r"@all|(?<!\\)<b>", comment["body"])
        assert (proposal.get("base") or proposal["target_branch"]) == "upgrade"
        changed = git(repository, "diff", "--name-only", "-z", f"{proposal['branch']}~", proposal["branch"])
        exports = {f"deploy/{n}/{file}" for n in ("chat", ODD_NAME) for file in ("best.yaml", "result.json")}
        assert set(changed.split("\0")[:-1]) == {"compose.yaml", *exports}
        compose = (lab.folder / "compose.yaml").read_text()
        assert git(repository, "show", f"{proposal['branch']}:compose.yaml") == compose.replace(
            "ms 40", "ms 10"
        )
        assert git(lab.folder, "status", "--porcelain", "--untracked-files=no") == ""
        assert all(FORGE_TOKEN not in str(launch["env"]) for launch in lab.notes())
        assert not (lab.folder / "pwned").exists()
        if run is run_action:
            assert "error::" in log
            assert re.sub(r"(?s)::stop-commands::(\w+)\n.*?\n::\1::\n", "", log) == ""

        assert run(lab, forge, inputs(slowness=2) | {"check": "true"})[0] == 4
        assert forge.comments == [*earlier, comment]
        assert "2 results: 2 regressed" in comment["body"]
        assert (forge.proposals, proposal["is_open"]) == ([proposal], False)

        assert run(lab, forge, inputs("--no-such-option"))[0] == 2
        assert "did not finish" in comment["body"]
