"""`export --into`: a user's file comes back with the measured config, and is otherwise as it was."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.into import (
    COMMANDS,
    FOLDER,
    HEAD,
    OWN,
    TAIL,
    TUNED,
    changed_lines,
    engine_of,
    measured,
    service,
    untuned,
)
from tests.support.results import curve
from tests.support.studies import CHECKPOINT, definition, judged
from tuner import BadInput, export_point
from tuner.core.config import Config
from tuner.core.launch import Launch

TWO_CARDS = {"tensor-parallel-size": 2}
POD = """\
kind: Service
metadata: {name: chat}
---
kind: Deployment
spec:
  template:
    spec:
      containers:
      - name: chat   # the model
        image: team/vllm:7
        args: ["acme/chat", "-tp", "4"]
        env:
        - name: VLLM_OLD
          value: "1"
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: hub, key: token}
        resources:
          limits:
            nvidia.com/gpu: 4
            memory: 64Gi
          requests: {nvidia.com/gpu: "4"}
"""


@pytest.mark.parametrize("form", COMMANDS)
def test_only_the_flags_change_in_any_form_of_command(into, form):
    before = service(COMMANDS[form])
    assert into(before, measured(OWN)) == before
    after = into(before, measured(TUNED))
    assert engine_of(after).flags == TUNED
    assert (after.startswith(HEAD), after.endswith(TAIL), into.notes) == (
        True,
        True,
        ["The file no longer reads SEQS: the measured values are written in."] * (form == "folded"),
    )
    assert after.count("# a guess") == before.count("# a guess")


def test_new_flags_are_written_as_their_neighbours_are(into):
    def changes(form):
        return changed_lines(before := service(COMMANDS[form]), into(before, measured(OWN | {"seed": 3})))

    assert changes("list") == ["+ - --seed=3"]
    assert changes("flow list over lines") == ['+ "--seed", "3",']
    assert changes("folded") == ["+ --seed 3"]
    assert changes("script") == ["- --enforce-eager", "+ --enforce-eager \\", "+ --seed 3"]


VALUES = {
    "max-num-seqs": st.integers(1, 999),
    "max-model-len": st.sampled_from([4096, 8192]),
    "enforce-eager": st.just(True),
    "enable-prefix-caching": st.booleans(),
    "gpu-memory-utilization": st.sampled_from([0.85, 0.9]),
    "cudagraph-capture-sizes": st.just([1, 8]),
    "speculative-config": st.just({"method": "ngram", "num_speculative_tokens": 3}),
}


@settings(max_examples=40)
@given(st.sampled_from(list(COMMANDS)), st.fixed_dictionaries({}, optional=VALUES))
def test_the_file_imports_as_what_was_measured(into, form, flags):
    result = measured(flags)
    after = into(service(COMMANDS[form]), result)
    assert engine_of(after).flags == flags
    assert into(after, result) == after


@pytest.mark.parametrize(
    "variables",
    [
        "environment:\n  TZ: UTC\n  VLLM_OLD: 1\n  VLLM_KEPT: 0",
        "environment:\n  - TZ=UTC\n  - VLLM_KEPT=0\n  - VLLM_OLD=1",
        "environment: {VLLM_OLD: 1, TZ: UTC, VLLM_KEPT: 0}",
        "environment: [TZ=UTC, VLLM_OLD=1]",
        "environment:\n  VLLM_OLD: 1",
        "environment:",
        "restart: always",
    ],
)
def test_variables_are_set_and_removed(into, variables):
    before, wanted = service(COMMANDS["line"], variables), {"VLLM_KEPT": "1", "VLLM_NEW_MODE": "a,b"}
    own = engine_of(before).env
    wanted |= {"TZ": "UTC"} if "TZ" in own else {}
    assert engine_of(into(before, measured(OWN, wanted, own_env=own))).env == wanted


def test_a_pod_keeps_all_but_its_flags_variables_and_device_count(into):
    own = {"baseline": {"tensor-parallel-size": 4}, "own_env": {"VLLM_OLD": "1"}}
    after = into(POD, measured({"tensor-parallel-size": 2}, {"VLLM_NEW": "1"}, devices=2, **own))
    assert sorted(changed_lines(POD, after)) == [
        "+ - name: VLLM_NEW",
        '+ args: ["acme/chat", "-tp", "2"]',
        "+ nvidia.com/gpu: 2",
        '+ requests: {nvidia.com/gpu: "2"}',
        '+ value: "1"',
        "- - name: VLLM_OLD",
        '- args: ["acme/chat", "-tp", "4"]',
        "- nvidia.com/gpu: 4",
        '- requests: {nvidia.com/gpu: "4"}',
        '- value: "1"',
    ]


@pytest.mark.parametrize(
    ("device", "cards", "one"),
    [
        ("H100", "deploy: {resources: {reservations: {devices: [{device_ids: ['2', '3']}]}}}", "['2']"),
        ("H100", "environment:\n  - CUDA_VISIBLE_DEVICES=4,5", "DEVICES=4\n"),
        ("910B", "devices: [/dev/davinci4, /dev/davinci5, /dev/hisi_hdc]", "ci4, /dev/hisi"),
    ],
)
def test_a_list_of_cards_is_shortened_but_never_added_to(into, device, cards, one):
    before = service("command: acme/chat --tensor-parallel-size 2", cards)
    assert one in into(before, measured({}, baseline=TWO_CARDS, device=device))
    with pytest.raises(BadInput, match=r"needs 4 cards, and \w+ lists 2"):
        into(before, measured({"tensor-parallel-size": 4}, baseline=TWO_CARDS, device=device, devices=4))


def test_a_count_of_cards_follows_the_config(into):
    before = service("command: acme/chat --tensor-parallel-size 2", "gpus: [{count: 2}]")
    assert "count: 1" in into(before, measured({}, baseline=TWO_CARDS))
    assert "count: 4" in into(before, measured({"tensor-parallel-size": 4}, baseline=TWO_CARDS, devices=4))
    assert "/dev/shm" in into.notes[-1]


def test_a_count_that_is_not_in_the_file_is_named(into):
    into(service("command: acme/chat -tp 2", "gpus: all"), measured({}, baseline=TWO_CARDS))
    assert "no count was found to change" in into.notes[-1]


def test_a_hosts_path_is_written_as_the_container_sees_it(into):
    own = {"chat-template": "/data/t/c.jinja"}
    before = service("command: acme/chat --chat-template /t/c.jinja", "volumes: [/data/t:/t]")
    assert into(before, untuned(own)) == before
    assert "/t/d.jinja" in into(before, measured({"chat-template": "/data/t/d.jinja"}, baseline=own))
    with pytest.raises(BadInput, match=r"reads /else/c.jinja, which 'chat' can't see"):
        into(before, measured({"chat-template": "/else/c.jinja"}, baseline=own))


def test_comments_outlast_the_entries_beside_them(into):
    command = "command: [\n  acme/chat,  # ours\n  --enforce-eager\n]"
    result = measured({}, baseline={"enforce-eager": True}, own_env={"VLLM_OLD": "1"})
    after = into(service(command, "environment:  # why: tuned\n  # note: old\n  VLLM_OLD: 1"), result)
    assert after == service(
        "command: [\n  acme/chat,  # ours\n]", "environment: {}  # why: tuned\n  # note: old"
    )


def test_a_private_file_stays_private_and_whole_in_any_locale(lab):
    (file := lab.folder / "compose.yaml").write_text(text := service("command: acme/chat", "# 模型"), "utf-8")
    file.chmod(0o600)
    (lab.folder / "result.json").write_text(untuned().as_json())
    lab.env |= {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert lab.start("export", "result.json", "--into", file, encoding="utf-8").communicate()[0] == text
    lab.tuner("export", "result.json", "--into", file, "-o", file)
    assert (file.read_text("utf-8"), file.stat().st_mode & 0o777) == (text, 0o600)
    lab.tuner("export", "result.json", "--into", file, "-o", "copy.yaml")
    assert (lab.folder / "copy.yaml").stat().st_mode & 0o777 == 0o600


def test_secrets_and_where_it_listens_stay_the_files_own(into, monkeypatch):
    monkeypatch.setenv("SEED", "1")
    before = service("command: acme/chat --api-key sk-live --port 81 --served-model-name bot --seed ${SEED}")
    assert into(before, untuned({"api-key": "sk-other", "port": 8000, "seed": "${SEED}"})) == before


def test_another_checkpoint_is_served_under_the_old_name(into):
    study = definition(
        checkpoint=FOLDER, others={"acme/chat-fp8": FOLDER}, search={"model": ["acme/chat-fp8"]}
    )
    launches = [
        Launch(
            number=n, purpose=purpose, config=Config(flags=flags), started_at=n, outcome=curve((1, rate, 50))
        )
        for n, (purpose, flags, rate) in enumerate(
            [("baseline", {}, 10), ("search", {"model": "acme/chat-fp8"}, 99)]
        )
    ]
    after = into(service("command: [acme/chat]"), judged(study, launches, None))
    assert "command: [acme/chat-fp8, --served-model-name, acme/chat]" in after


def test_a_hubs_model_is_pinned_to_the_commit_that_was_measured(into):
    after = into(service("command: acme/chat"), untuned(checkpoint=CHECKPOINT))
    assert after == service("command: acme/chat --revision abc")


def test_a_file_as_windows_saves_it_keeps_its_line_ends(into):
    before = service(COMMANDS["list"])
    expected = into(before, measured(TUNED)).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert into(before.replace("\n", "\r\n").encode(encoding), measured(TUNED)) == expected


def test_one_of_several_services_is_chosen_by_its_model_or_name(into):
    def second(model):
        return (
            service(COMMANDS["line"]) + f"  spare:\n    image: team/vllm:7\n    command: {model} --seed 1\n"
        )

    assert into(second("acme/other"), measured(TUNED)).endswith("acme/other --seed 1\n")
    with pytest.raises(BadInput, match="There are: chat, spare"):
        into(second("acme/chat"), measured(TUNED))
    assert into(second("acme/chat"), untuned({"seed": 1}), service="spare", image="team/vllm:8").endswith(
        "image: team/vllm:8\n    command: acme/chat --seed 1\n"
    )


def test_a_setting_that_an_anchor_shares_is_named(into):
    shared = "x-all: &all\n  image: team/vllm:7\n  command: acme/chat --seed 1\nservices:\n"
    after = into(
        shared + "  a:\n    <<: *all\n  b:\n    <<: *all\n",
        measured({"seed": 2}, baseline={"seed": 1}),
        service="a",
    )
    assert ("--seed 2" in after, into.notes) == (
        True,
        ["An anchor shares these settings, so 'b' changed too."],
    )


def test_the_dotenv_beside_a_file_is_what_runs_today(lab):
    file = lab.folder / "compose.yaml"
    file.write_text(
        service("command: $MODEL --max-num-seqs ${SEQS:-8} --seed ${SEED:-1} --api-key ${API_KEY}")
    )
    (lab.folder / ".env").write_text('MODEL=acme/chat\r\nSEQS="128"  # ours\r\nAPI_KEY=sk-live\r\n')
    imported = lab.tuner("import", file).stdout
    assert yaml.safe_load(imported)["engine"]["flags"] == {
        "max-num-seqs": 128,
        "seed": 1,
        "api-key": "${API_KEY}",
    }
    assert "so their defaults are taken: SEED." in imported
    said = []
    assert (
        export_point(untuned({"max-num-seqs": 128, "seed": 1}), into=file, on_note=said.append)
        == file.read_text()
    )
    assert said == [
        "This config was measured on vllm 1.0, outside a container. Check that the image has that."
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("services: {db: {image: postgres}}", "nothing in it starts vllm"),
        ("", "nothing in it starts vllm"),
        ("export A=1\n# export B=2\nvllm serve acme/chat\n", "is a script.*--format shell"),
        ("services:\n  a: [\n", "line 2: not valid YAML"),
        (
            service(
                "command: [sh, -c, 'X=--enforce-eager; vllm serve acme/chat $X"
                " --max-model-len 4096 --max-num-seqs 16']"
            ),
            "enforce-eager can't be",
        ),
    ],
)
def test_what_cannot_be_edited_is_refused(into, text, said):
    with pytest.raises(BadInput, match=said):
        into(text, measured(TUNED))
