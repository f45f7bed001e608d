"""`export --into` and `-o` leave a user's file alone wherever changing it could do harm."""

import pytest

from tests.support.into import COMMANDS, OWN, TUNED, changed_lines, measured, service, untuned
from tests.support.results import DONE, result_of
from tests.support.studies import CHECKPOINT, definition, drive, fails, works
from tuner import BadInput, export_point
from tuner.core.launch import Soak, Stop, Stress
from tuner.engines.build import Image
from tuner.results.result import Origin
from tuner.spec.container import ContainerSection
from tuner.study.experiments.study import Study

LINE = COMMANDS["line"]


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([LINE.replace("4096", "16384")], "runs with --max-model-len at 16384, and was measured with 4096"),
        ([LINE.replace(" --max-model-len 4096", "")], "runs without --max-model-len, and was measured with"),
        ([LINE.replace("=16", "=32")], "--max-num-seqs at 32, and was measured with 16"),
        ([LINE + " --block-size 32"], "--block-size at 32, and was measured without it"),
        ([LINE + " --enable-lora"], "--enable-lora at true"),
        ([LINE + " --revision v2"], "--revision at v2"),
        ([LINE, "environment: [NCCL_IB_HCA=mlx5]"], "NCCL_IB_HCA at mlx5"),
        ([LINE, "environment: [VLLM_HOOK=s3cr3t-value]"], "VLLM_HOOK at another value, and"),
    ],
)
def test_a_setting_that_was_changed_since_is_named(into, parts, said):
    with pytest.raises(BadInput, match=said):
        into(service(*parts), measured(TUNED, checkpoint=CHECKPOINT))


def test_what_the_figures_do_not_rest_on_stays_as_the_user_has_it_now(into):
    before = service(LINE + " --tool-call-parser hermes --port 81", "environment: [TZ=Asia/Tokyo, A=b]")
    own, env = OWN | {"tool-call-parser": "llama3_json", "trust-remote-code": True}, {"TZ": "UTC", "B": "1"}
    after = into(before, measured(own | {"max-num-seqs": 64}, env, baseline=own, own_env=env))
    assert (after, into.notes) == (before.replace("=16", "=64"), [])


def test_the_variables_of_a_file_are_compared_and_never_copied(tmp_path):
    (file := tmp_path / "compose.yaml").write_text(before := service(LINE, "env_file: .env"))
    (tmp_path / ".env").write_text("VLLM_USE_V1=1\nTZ=UTC\n")
    env = {"VLLM_USE_V1": "1", "TZ": "UTC"}
    result = measured(OWN | {"max-num-seqs": 64}, env, own_env=env)
    assert export_point(result, into=file, on_note=print) == before.replace("=16", "=64")
    (tmp_path / ".env").write_text("VLLM_USE_V1=0\n")
    with pytest.raises(BadInput, match="VLLM_USE_V1 at 0, and was measured with 1"):
        export_point(result, into=file, on_note=print)


def test_a_config_file_is_part_of_what_runs(tmp_path):
    (file := tmp_path / "compose.yaml").write_text(
        service("command: acme/chat --config /c/v.yaml", "volumes: [.:/c]")
    )
    (tmp_path / "v.yaml").write_text("max-model-len: 4096\n")
    result = measured({"max-model-len": 4096, "max-num-seqs": 64}, baseline={"max-model-len": 4096})
    assert "--config /c/v.yaml --max-num-seqs 64\n" in export_point(result, into=file, on_note=print)
    (tmp_path / "v.yaml").write_text("max-model-len: 8192\n")
    with pytest.raises(BadInput, match="--max-model-len at 8192"):
        export_point(result, into=file, on_note=print)


def test_a_raised_context_is_not_taken_for_an_earlier_export(into):
    study = definition(
        engine={"flags": {"max-model-len": 4096}}, search={"flags": {"max-model-len": [16384], "seed": [1]}}
    )
    result = result_of(
        study, [({}, works(100)), ({"max-model-len": 16384}, works(90)), ({"seed": 1}, works(200))]
    )
    with pytest.raises(BadInput, match="--max-model-len at 16384, and was measured with 4096"):
        into(service("command: acme/chat --max-model-len 16384"), result)


def test_a_setting_behind_a_reference_is_compared_too(into, monkeypatch):
    monkeypatch.setenv("LEN", "4096")
    result = untuned(
        {"max-model-len": "${LEN}"}, own_env={"VLLM_KERNEL": "fa2"}, env={"VLLM_KERNEL": "${VLLM_KERNEL}"}
    )
    before = service("command: acme/chat --max-model-len 4096", "environment: [VLLM_KERNEL=fa2]")
    assert (into(before, result), into.notes) == (before, [])
    for old, new, name in (("4096", "16384", "--max-model-len"), ("fa2", "fa3", "VLLM_KERNEL")):
        with pytest.raises(BadInput, match=f"it runs with {name} at"):
            into(before.replace(old, new), result)


def test_a_retune_that_did_not_pass_is_refused(into):
    origin = Origin(fingerprint="abc", engine_version="1.0", check="regressed")
    with pytest.raises(BadInput, match="retune that did not pass"):
        into(service(LINE), measured(TUNED).model_copy(update={"retuned_from": origin}))


def test_an_earlier_export_gives_way_to_another_point(into):
    before, result = service(LINE), measured(TUNED, checkpoint=CHECKPOINT)
    back = into(into(before, result), result, trial=0)
    assert changed_lines(before, back)[1:] == [
        "+ command: acme/chat --max-num-seqs=16 --max-model-len 4096 --revision abc --enforce-eager"
    ]


@pytest.mark.parametrize("model", ["other/chat", "/models/other/chat", "acme/chat-large"])
def test_another_model_is_refused(into, model):
    with pytest.raises(BadInput, match=f"serves {model}, and this config was measured on acme/chat"):
        into(service(f"command: {model}"), untuned(checkpoint=CHECKPOINT))


def test_a_folder_is_known_by_where_it_is_mounted_from(into):
    result = measured({"seed": 1}, baseline={}, model="/data/acme/chat")
    assert "--seed 1" in into(service("command: /m/chat", "volumes: [/data/acme:/m]"), result)
    with pytest.raises(BadInput, match="serves /m/chat"):
        into(service("command: /m/chat", "volumes: [/data/other:/m]"), result)


def test_an_anchor_may_not_carry_a_change_to_another_model(into):
    text = service("command: acme/chat", "environment: &shared {VLLM_A: '0'}")
    text += "  other:\n    image: team/vllm:7\n    command: acme/other\n    environment: *shared\n"
    with pytest.raises(BadInput, match="shares these settings with 'other', which was not measured"):
        into(text, measured({}, {"VLLM_A": "1"}, baseline={}, own_env={"VLLM_A": "0"}))


def measured_in(image, *args):
    result = measured(TUNED)
    found = Image(
        name=image, digest="sha256:1", runtime="docker", container=ContainerSection(args=list(args))
    )
    return result.model_copy(update={"engine": result.engine.model_copy(update={"image": found})})


def test_another_image_or_limit_is_refused(into):
    with pytest.raises(BadInput, match=r"runs the image team/vllm:7, and .* --image team/vllm:8"):
        into(service(LINE), newer := measured_in("team/vllm:8", "--memory=64g"))
    assert "image: team/vllm:8" in into(service(LINE), newer, image="team/vllm:8")
    with pytest.raises(BadInput, match="its limit --memory is 64g, and was 128g"):
        into(service(LINE), measured_in("team/vllm:7", "--memory=128g"))


def study_of_seeds(**keys):
    return definition(
        search={"flags": {"seed": [1]}}, workload={"concurrency": 1}, **{"confirm": True} | keys
    )


@pytest.mark.parametrize("baseline", [works(100), fails("out_of_memory")], ids=["unconfirmed", "rescued"])
def test_a_confirmation_that_was_cut_short_is_refused_unless_picked_or_off(into, baseline):
    trials, before = [({}, baseline), ({"seed": 1}, works(200))], service("command: acme/chat")
    result = result_of(study_of_seeds(), trials, Stop(reason="time", message="it ran out"))
    for same in ({}, {"prefer": "throughput"}, {"load": 1}):
        with pytest.raises(BadInput, match=r"confirmation of trial 1 was cut short.*add --trial 1"):
            into(before, result, **same)
    assert "--seed 1" in into(before, result, trial=1)
    assert "--seed 1" in into(before, result_of(study_of_seeds(confirm=False), trials, DONE))


@pytest.mark.parametrize("slowdown", [None, 1.3])
def test_a_config_that_slows_down_is_refused_unless_picked(into, store, slowdown):
    def engine(flags):
        soak = Soak(seconds=60, asked_s=60, slowdown=slowdown if flags else None)
        return works(300 if flags else 100).model_copy(update={"soak": soak})

    result, before = (
        drive(Study(study_of_seeds(soak=60), store), engine).verdict(),
        service("command: acme/chat"),
    )
    if slowdown:
        with pytest.raises(BadInput, match="trial 1 slows down over time"):
            into(before, result)
    assert "--seed 1" in into(before, result, trial=1 if slowdown else None)


def test_a_config_that_fails_its_longest_prompts_is_refused(into, store):
    stress = Stress(users=8, input_tokens=4000, answered=5, failed=3, seconds=1)
    study = drive(
        Study(study_of_seeds(), store),
        lambda flags: works(300 if flags else 100).model_copy(update={"stress": stress}),
    )
    with pytest.raises(BadInput, match="trial 1 failed 3 of 8 prompts that fill its context"):
        into(service("command: acme/chat"), study.verdict())


@pytest.fixture
def exporting(lab):
    (lab.folder / "result.json").write_text(measured(TUNED).as_json())
    return lambda *words, **options: lab.tuner("export", "result.json", *words, **options)


@pytest.mark.parametrize("name", ["compose.yaml", "chat.yaml", "start.sh", "package.json"])
def test_a_file_that_the_tuner_did_not_write_is_never_replaced(lab, exporting, name):
    (file := lab.folder / name).write_text(text := service(LINE))
    (lab.folder / "other.yaml").write_text(text)
    for words in ([], ["--into", "other.yaml"]):
        assert (
            f"{name} holds something that no export wrote" in exporting(*words, "-o", name, expect=2).stderr
        )
    assert file.read_text() == text


@pytest.mark.parametrize("name", ["compose.yaml", "best.yaml", "serve.sh", "copy.json"])
def test_its_own_file_is_replaced_until_someone_edits_it(lab, exporting, name):
    exporting("-o", name)
    first = (file := lab.folder / name).read_text()
    file.write_bytes(first.replace("\n", "\r\n").encode())  # as git may check it out
    exporting("-o", name, "--trial", "0")
    assert file.read_text() != first
    file.write_text(edited := file.read_text().replace("\n", "\n  db: {image: postgres}\n", 1))
    exporting("-o", name, expect=2)
    assert file.read_text() == edited


def test_no_summary_or_page_replaces_another_file(lab, exporting):
    (file := lab.folder / "index.html").write_text("<h1>Ours</h1>")
    lab.tuner("compare", "result.json", "result.json", "-o", file, expect=2)
    for option in ("--summary", "--junit"):
        assert "no export wrote" in lab.tuner("retune", "result.json", option, file, expect=2).stderr
    assert file.read_text() == "<h1>Ours</h1>"


def test_an_anchor_is_seen_through_containers_of_the_same_name(into):
    pods = """\
kind: List
items:
- containers: [{name: vllm, image: vllm, args: [acme/chat], env: &env [{name: VLLM_A, value: "1"}]}]
- containers: [{name: vllm, image: vllm, args: [acme/other], env: *env}]
"""
    with pytest.raises(BadInput, match="an anchor shares these settings with 'vllm'"):
        into(pods, measured({}, {"VLLM_A": "2"}, baseline={}, own_env={"VLLM_A": "1"}))
