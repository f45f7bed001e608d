"""What counts as a secret, and where it is blanked out."""

import sys

import pytest

from tests.support.released import fingerprint_then
from tests.support.studies import definition
from tuner import BadInput, load_spec
from tuner.core.redaction import Redactor

SECRET = "s3cr3t-Value-0123456789"


def flags_of(tmp_path, text):
    (tmp_path / "s.yaml").write_text(f"model: m\nengine:\n  flags:\n    {text}\n")
    return load_spec(tmp_path / "s.yaml").engine.flags


def test_a_models_tokens_and_keys_are_no_secrets(tmp_path):
    text = "{eos_token: </s>, image_token: 7, text_config: {pad_token: '[PAD]', rope_key: default}}"
    assert flags_of(tmp_path, f"hf-overrides: {text}")["hf-overrides"] == {
        "eos_token": "</s>",
        "image_token": 7,
        "text_config": {"pad_token": "[PAD]", "rope_key": "default"},
    }
    assert flags_of(tmp_path, "hf-overrides.video_token: <v>") == {"hf-overrides.video_token": "<v>"}


@pytest.mark.parametrize(
    ("flag", "key", "value"),
    [
        *(("hf-overrides", key, "hunter2") for key in ("token", "hf_token", "use_auth_token", "api_key")),
        ("hf-overrides", "vendor_token", "hf_abc"),
        ("hf-overrides", "vendor_key", "0123456789abcdef0123456789abcdef"),
        ("kv-transfer-config", "store_key", "hunter2"),
        ("kv-transfer-config", "image_token", "123"),
    ],
)
def test_a_nested_secret_stays_concealed(tmp_path, flag, key, value):
    assert flags_of(tmp_path, f"{flag}: {{a: {{{key}: {value}}}}}") == {
        flag: {"a": {key: f"${{{key.upper()}}}"}}
    }


def test_a_study_stored_with_a_concealed_eos_token_resumes_by_that_reference(monkeypatch):
    def fingerprint(token):
        return fingerprint_then(definition(engine={"flags": {"hf-overrides": {"eos_token": token}}}))

    monkeypatch.setenv("EOS_TOKEN", "</s>")
    assert fingerprint("${EOS_TOKEN}") == "011600903109"
    assert len({fingerprint(token) for token in ("${EOS_TOKEN}", "</s>", "<|end|>")}) == 3


@pytest.mark.parametrize("kept", range(2, len(SECRET) + 1))
def test_a_secret_that_was_cut_short_is_blanked_out(kept):
    start = "error " * 60
    assert Redactor({"API_KEY": SECRET}, {})(start + SECRET[:kept]) == start + "[redacted]"
    assert Redactor({}, {})(f"{start}redis://me:{SECRET[:kept]}") == f"{start}redis://me:[redacted]"
    assert Redactor({}, {})(f"{start}http://host:8000") == f"{start}http://host:8000"


def test_a_short_key_costs_no_figure_of_the_log(lab):
    lab.tuner("run", lab.spec(flags={"api-key": "345"}, budget={"trials": 1}))
    [trial] = lab.result()["trials"]
    assert trial["kv_cache_tokens"] == 12_345
    assert "KV cache size: 12,[redacted] tokens" in (lab.folder / trial["log"]).read_text()


def test_a_cause_keeps_its_bound_and_loses_its_secrets(lab):
    error = f"ValueError: key {SECRET}, the estimated maximum model length is 1234. ".ljust(990, ".") + SECRET
    (lab.folder / "engine.py").write_text(
        f"import sys\nif '--port' in sys.argv: sys.exit({error!r})\nprint('1.0')"
    )
    engine = {"command": [sys.executable, "engine.py"], "env": {"MY_TOKEN": SECRET}, "check_flags": False}
    lab.tuner("run", lab.spec(flags={"api-key": "123"}, engine=engine, budget={"trials": 1}), expect=3)
    failure = lab.result()["trials"][0]["failure"]
    assert failure["bounds"] == {"max-model-len": {"max": 1234}}
    assert failure["cause"].endswith("...[redacted]")
    written = [path for name in ("reports", "trials") for path in (lab.folder / name).rglob("*")]
    assert not [path for path in written if path.is_file() and SECRET[:6].encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SENTRY_DSN", "https://0123abcd@o1.ingest.example/42"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/services/T0/B0/abcdefgh"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer abc"),
        ("PGPASSWORD", "1234"),
        ("VLLM_API_KEYS", "one,two"),
        ("VLLM_LICENSE", "gold"),
        ("HTTPS_PROXY", "http://TOKEN@host:3128"),
        ("HF_ENDPOINT", "https://mirror.example/abcdefgh"),
        ("LOGIN_CODE", "48392011"),
        ("HOOK_PATH", "/services/T0/B0/Xk3Xk3Xk3Xk3Xk3Xk3Xk3Xk3"),
        ("DSN", "https://0123abcd@host/${PROJECT}"),
        ("REDIS_HOST", "cache:6379,password=hunter2x"),
        ("DB_ADDRESS", "Server=db;Uid=sa;Pwd=Tr0ub4dor"),
        ("HOOK_PATH", "/services/T01/B02/abcDEF123456"),
        ("PIN", "4821"),
        ("WALLET_SEED", "123456789012345678"),
    ],
)
def test_a_variable_that_is_not_known_to_be_harmless_is_a_reference(name, value):
    assert load_spec({"model": "m", "engine": {"env": {name: value}}}).engine.env == {name: f"${{{name}}}"}


@pytest.mark.parametrize(
    "variable",
    [
        "VLLM_ATTENTION_BACKEND=FLASH_ATTN",
        "VLLM_RPC_TIMEOUT=1800000",
        "VLLM_CPU_OMP_THREADS_BIND=0-31|32-63",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        "NCCL_IB_HCA==mlx5_0:1",
        "HIP_VISIBLE_DEVICES=0,1",
        "LD_LIBRARY_PATH=/opt/dtk/lib:${LD_LIBRARY_PATH}",
        "HF_ENDPOINT=https://mirror.example",
        "ANYTHING=1",
        "HEADERS=Authorization=Bearer ${TOKEN}",
        "CACHE_URL=redis://me:${WORD}@cache:6379/0",
    ],
)
def test_a_harmless_variable_is_written_as_it_is(variable):
    env = dict([variable.split("=", 1)])
    assert load_spec({"model": "m", "engine": {"env": env}}).engine.env == env


def test_a_value_that_is_searched_or_called_harmless_is_written_unless_it_is_plainly_a_secret():
    env = {"KERNEL": "slow", "TEAM": "search", "TEAM_TOKEN": "abc", "TEAM_URL": "http://abc@host"}
    spec = load_spec(
        {"model": "m", "engine": {"env": env, "harmless": "TEAM*"}, "search": {"env": {"KERNEL": ["fast"]}}}
    )
    assert spec.engine.env == env | {"TEAM_TOKEN": "${TEAM_TOKEN}", "TEAM_URL": "${TEAM_URL}"}
    assert spec.search.env == {"KERNEL": ["fast"]}


def test_a_new_value_starts_a_new_study_unless_it_is_named_as_a_secret():
    def fingerprint(**env):
        return definition(engine={"env": env}).fingerprint

    assert fingerprint(KERNEL="slow") != fingerprint(KERNEL="fast")
    assert fingerprint(VLLM_KERNEL="a b") != fingerprint(VLLM_KERNEL="a c")
    assert fingerprint(MY_TOKEN="one") == fingerprint(MY_TOKEN="two")
    assert fingerprint(DATABASE="pg://me:one@host/db") == fingerprint(DATABASE="pg://me:two@host/db")


def test_a_command_and_a_requirement_keep_no_secret():
    command = ["env", f"DSN={SECRET} x", "vllm", "serve", "--api-key", SECRET]
    install = [
        "vllm==1.0",
        f"plugin @ git+https://{SECRET}@git.example/plugin",
        "x @ https://files.example/x.whl",
    ]
    scorer = f"HOOK={SECRET} score --to https://host/up?sig={SECRET} --tasks gsm8k"
    for keys in (
        {"engine": {"command": command}},
        {"engine": {"install": install}},
        {"quality": {"command": scorer}},
    ):
        spec = load_spec({"model": "m", **keys})
        assert SECRET not in spec.model_dump_json()
        assert [value for value in spec.origin.literals.values() if SECRET not in value] == []
    assert spec.quality.command == "HOOK=${HOOK} score --to ${URL} --tasks gsm8k"


@pytest.mark.parametrize(
    ("value", "is_written"),
    [
        ("fast", True),
        ("int8", True),
        ("FLASH_MLA", True),
        ("/opt/x.so", True),
        ("hunter2", False),
        (SECRET, False),
    ],
)
def test_an_unknown_flag_keeps_only_a_plain_word_or_a_path(tmp_path, value, is_written):
    assert flags_of(tmp_path, f"vendor-knob: {value}") == {
        "vendor-knob": value if is_written else "${VENDOR_KNOB}"
    }


@pytest.mark.parametrize(
    "keys",
    [
        {"engine": {"flags": {"additional-config": {"auth": f"Bearer {SECRET}"}}}},
        {"engine": {"command": ["env", f"http_auth={SECRET}", "vllm", "serve"]}},
        {"quality": {"command": f'curl -H "X-Team: {SECRET}" -H "Content-Type: text/plain" host'}},
        {"quality": {"command": f"curl -u me:{SECRET} host"}},
    ],
)
def test_a_login_is_concealed_wherever_it_stands(keys):
    assert SECRET not in load_spec({"model": "m", **keys}).model_dump_json()


@pytest.mark.parametrize(
    "keys",
    [
        {"model": f"https://me:{SECRET}@host/m.gguf"},
        {"model": "m", "engine": {"image": "i", "container": {"args": [f"--log-opt=splunk-token={SECRET}"]}}},
    ],
)
def test_a_login_is_refused_where_no_reference_can_stand(keys):
    with pytest.raises(BadInput) as refused:
        load_spec(keys)
    assert SECRET not in str(refused.value)


def test_a_common_word_is_not_blanked_out_of_a_log():
    redact = Redactor({"APP": "vllm", "TEAM": "memory", "CODE": "x7Qp"}, {})
    assert redact("vllm: out of memory, code x7Qp") == "vllm: out of memory, code [redacted]"
