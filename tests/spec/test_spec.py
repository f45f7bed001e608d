import codecs
import contextlib
import json
import pickle

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tuner import BadInput, load_spec
from tuner.core import units
from tuner.core.errors import BadDocument, Mistake
from tuner.spec.document import parse_document
from tuner.spec.domains import Range
from tuner.spec.loading import shipped_specs
from tuner.spec.overrides import parse_assignments


@pytest.fixture
def load(tmp_path):
    def read(text, **overrides):
        path = tmp_path / "chat.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(path, overrides)

    return read


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("max_num_seqs: 8", {"max-num-seqs": 8}),
        ("--max-num-seqs: '8'", {"max-num-seqs": 8}),
        ("-tp: 2", {"tensor-parallel-size": 2}),
        ("max-model-len: 8k", {"max-model-len": 8000}),
        ("max-model-len: 8K", {"max-model-len": 8192}),
        ("max-model-len: 8,192", {"max-model-len": 8192}),
        ("max-model-len: auto", {"max-model-len": "auto"}),
        ("max-num-seqs: 64.0", {"max-num-seqs": 64}),
        ("kv-cache-memory-bytes: 5e7", {"kv-cache-memory-bytes": 50_000_000}),
        ('gpu-memory-utilization: "0.9"', {"gpu-memory-utilization": 0.9}),
        ("enforce-eager: on", {"enforce-eager": True}),
        ("enforce-eager: 'False'", {"enforce-eager": False}),
        ("enable-prefix-caching: off", {"enable-prefix-caching": False}),
        ("no-enable-prefix-caching: yes", {"enable-prefix-caching": False}),
        ("flash-attn: off", {"flash-attn": "off"}),
        ("performance-mode: on", {"performance-mode": "on"}),
        ("vendor-thing: 'on'", {"vendor-thing": "on"}),
        ("served-model-name: no", {"served-model-name": "no"}),
        ("revision: 012e345", {"revision": "012e345"}),
        ("device-ids: 0,100", {"device-ids": "0,100"}),
        ("chat-template: '{{ x }}'", {"chat-template": "{{ x }}"}),
        ("""hf-overrides: '{"a_b": 1}'""", {"hf-overrides": {"a_b": 1}}),
        ("hf_overrides: {a_b: [1, '2'], c: false}", {"hf-overrides": {"a_b": [1, "2"], "c": False}}),
        ("compilation_config.cudagraph_mode: NONE", {"compilation-config.cudagraph_mode": "NONE"}),
        ("quantization: null", {}),
    ],
)
def test_flags_are_read_as_meant(load, typed, meant):
    flags = load(f"model: m\nengine:\n  flags:\n    {typed}\n").engine.flags
    assert json.dumps(flags) == json.dumps(meant)


def test_variables_stay_as_written(load):
    env = load("model: m\nengine: {env: {A: on, B: 010, C: True, D: 1.10, E: '', F: 0-3}}").engine.env
    assert env == {"A": "on", "B": "010", "C": "True", "D": "1.10", "E": "", "F": "0-3"}


def test_a_space_is_read_as_meant(load):
    search = load(
        "model: m\nsearch:\n  flags:\n    max_num_seqs: {low: '8', high: 1k, log: yes}\n"
        "    flash-attn: [on, off, auto]\n    enforce-eager: [on, off]\n  env: {X: [0, null]}\n"
    ).search
    assert search.flags == {
        "max-num-seqs": Range(low=8, high=1000, log=True),
        "flash-attn": ["on", "off", "auto"],
        "enforce-eager": [True, False],
    }
    assert search.env == {"X": ["0", None]}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.replace("  ", "\u00a0\u00a0").encode(),
        lambda text: f"```yaml\n{text}```\n".encode(),
        lambda text: f"---\n{text}---\n".encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(load, encode):
    spec = load(encode("model: 通义/m\nbudget:\n  time: 90m\n  trials: '12'\nslo: {ttft_p95_ms: 2s}\n"))
    assert spec.name == "chat"
    assert spec.model == ["通义/m"]
    assert spec.budget.time == 5400
    assert spec.budget.trials == 12
    assert spec.slo == {"ttft_p95_ms": 2000}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("worklaod: {}", 2, "Did you mean 'workload'"),
        ("budget:\n  trails: 3", 3, "Did you mean 'trials'"),
        ("trials: 3", 2, "belongs under 'budget'"),
        ("engine:\n  max-num-seqs: 3", 3, "under 'engine.flags'"),
        ("prefer: latency\nprefer: balanced", 3, "repeated from line 2"),
        ("engine:\n  flags:\n    max_num_seqs: 1\n    --max-num-seqs: 2", 5, "same flag"),
        ("engine:\n  flags:\n    enforce-eager: true\n    no-enforce-eager: true", 5, "same flag"),
        ("engine:\n  flags:\n    enforce-eager:", 4, "enforce-eager: true"),
        ("engine:\n  flags:\n    VLLM_USE_V1: 1", 4, "under 'env'"),
        ("engine:\n  flags:\n    gpu-memory-utilization: 90", 4, "such as 0.9"),
        ("engine:\n  flags:\n    max-num-seqs: [1, 2]", 4, "whole number"),
        ("engine:\n  flags:\n    hf-overrides: '{a: 1}'", 4, "not valid JSON"),
        ("engine:\n  command: [a]\n  install: [b]", 4, "Keep one"),
        ("engine:\n  pin: [max-num-seq]", 3, "Did you mean 'max-num-seqs'"),
        ("search:\n  flags:\n    max-num-seqs: {low: 64, high: 8}", 4, "empty"),
        ("search:\n  flags:\n    max-num-seqs: []", 4, "nothing to search"),
        ("search:\n  flags:\n    max-num-seqs:\n      min: 1", 5, "Did you mean 'low'"),
        ("search:\n  flags:\n    max-num-seqs:\n    - 8k\n    - 8000", 6, "repeats"),
        ("search:\n  flags:\n    x: {low: 0, high: 8, log: true}", 4, "above 0"),
        ("search:\n  flags:\n    block-size: {low: 8.0, high: 64}", 4, "whole numbers"),
        ("search:\n  flags:\n    port: [1, 2]", 4, "can't be searched"),
        ("engine: {flags: {max-model-len: 1k}}\nworkload:\n  input_tokens: 1K", 4, "raise max-model-len"),
        ("search: {flags: {max-model-len: [512, 8k]}}\nworkload: {input_tokens: 600}", 3, "leaves it 512"),
        ("workload: caht", 2, "Did you mean 'chat'"),
        ("workload:\n  concurrency: 4\n  request_rate: 2", 4, "Keep one"),
        ("workload: {input_tokens: 800-200}", 2, "empty"),
        ("workload: {input_tokens: 100, prefix_tokens: 100}", 2, "part of the input"),
        ("engine: {flags: {max-model-len: 8k}}\nworkload: long-context", 3, "32,600 tokens"),
        ("workload: {concurrency: 0}", 2, "[1, 8, 32]"),
        ("workload: {output_tokens: 1}\nslo: {tpot_p95_ms: 5}", 3, "no TPOT"),
        ("slo:\n  ttft_p95: 5", 3, "Did you mean 'ttft_p95_ms'"),
        ("objectives: [thruput]", 2, "Did you mean 'throughput'"),
        ("budget: {time: soon}", 2, "90m"),
        ("prefer: speed", 2, "'balanced'"),
        ("engine:\n\tflags: {}", 3, "not tabs"),
        ("device: [a, b\nseed: 1", 2, "bracket"),
        ("---\nmodel: n", 3, "second document"),
        ("name: \x07", 2, "control character"),
        ("seed: &a [*a]", 2, "refers to no earlier"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, text, line, words):
    with pytest.raises(BadInput) as error:
        load(f"model: m\n{text}\n")
    assert f"chat.yaml, line {line}:" in str(error.value)
    assert words in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not a spec"),
        ("name: x", "has no 'model'"),
        ("model: m\n" + "#" * 1_000_000, "over 1 MB"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
        ("a: &a " + "x" * 500_000 + "\nb: [" + "*a, " * 5000 + "]", "aliases"),
        ("a: " + "[" * 100_000, "nest"),
        (b"\0\1\2\xe9\xff", "Save it as UTF-8"),
    ],
    ids=["empty", "no model", "huge", "alias bomb", "text bomb", "deep", "binary"],
)
def test_what_is_no_spec_is_refused(load, text, words):
    with pytest.raises(BadInput, match=words):
        load(text)


def test_aliases_and_merges_work(load):
    search = load(
        "model: m\nsearch:\n  flags:\n    a: &r {low: 1, high: 4}\n    b: {<<: *r, high: 9}\n"
    ).search
    assert search.flags["b"] == Range(low=1, high=9)


def test_overrides_replace_keys_and_are_blamed_for_their_own_mistakes(load):
    text = "model: m\nengine: {command: [x], flags: {max_num_seqs: 1}}\nbudget: {trials: 2}"
    spec = load(text, **parse_assignments(["engine.flags.max-num-seqs=1K", "engine.install=vllm"]))
    assert (spec.engine.flags, spec.engine.command) == ({"max-num-seqs": 1024}, None)
    with pytest.raises(BadInput, match=r"^on the command line: budget\.trials"):
        load(text, **{"budget.trials": "many"})


def test_paths_are_found_beside_the_spec(load, tmp_path):
    (tmp_path / "weights").mkdir()
    assert load("model: [weights, acme/chat]").model == [str(tmp_path / "weights"), "acme/chat"]


def test_a_name_stays_inside_the_output_folder(load):
    assert load("model: m\nname: ../../etc").name == "etc"


def test_literal_secrets_become_references(load):
    spec = load(
        "model: m\nengine:\n  install: ['vllm @ https://me:pw-123@host/v.whl']\n"
        "  flags: {api-key: [1234, sk-two], max-num-batched-tokens: 8}\n  env: {HF_TOKEN: hf_abc}\n"
    )
    assert spec.engine.flags == {
        "api-key": ["${VLLM_API_KEY}", "${VLLM_API_KEY_2}"],
        "max-num-batched-tokens": 8,
    }
    assert not any(
        secret in spec.model_dump_json() + repr(spec) for secret in ("1234", "sk-two", "hf_abc", "pw-123")
    )


@pytest.mark.parametrize("name", shipped_specs())
def test_shipped_specs_load_by_name_and_survive_a_round_trip(name):
    spec = load_spec(name)
    assert spec.name == name
    assert load_spec(spec.model_dump(mode="json")).model_dump() == spec.model_dump()


@given(
    st.integers(1, 10**6), st.sampled_from([("k", 1000), ("K", 1024), ("m", 10**6), ("G", 2**30), ("", 1)])
)
def test_suffixes_scale_exactly(amount, suffix):
    assert units.count(f"{amount}{suffix[0]}") == amount * suffix[1]


@given(st.integers(1, 10**6))
def test_a_printed_duration_reads_back_within_a_minute(total):
    assert 0 <= total - units.seconds(units.duration_text(total)) < 60


_KEYS = "low high step log time throughput max-model-len enforce-eager tp api-key on 8k -1 1e999 { auto"
_WORDS = st.sampled_from(_KEYS.split())
_VALUES = st.recursive(
    st.none() | _WORDS | st.integers() | st.floats() | st.booleans() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
)
_DOTTED_KEYS = (
    "model name device slo objectives engine.command engine.pin engine.env.A engine.flags.max-model-len "
    "engine.flags.x search.flags.tp search.flags.x search.env.A workload.concurrency budget.time "
    "workload workload.input_tokens workload.request_rate workload.preset workload.prefix_tokens"
)
_PLACES = st.sampled_from(_DOTTED_KEYS.split())


@given(_PLACES, _VALUES, st.booleans())
def test_any_value_anywhere_is_read_or_refused(place, value, as_yaml):
    with contextlib.suppress(BadInput):
        typed = parse_document(yaml.safe_dump(value), "x").data if as_yaml else value
        spec = load_spec({"model": "m"}, {place: typed})
        assert load_spec(json.loads(spec.model_dump_json())).model_dump() == spec.model_dump()


def test_a_literal_secret_never_takes_the_name_of_a_reference(load):
    engine = load("model: m\nengine:\n  flags: {hf-token: a}\n  env: {X: '${HF_TOKEN}', DB_PASS: b}").engine
    assert engine.flags["hf-token"] == "${HF_TOKEN_2}"
    assert engine.env["DB_PASS"] == "${DB_PASS}"


@pytest.mark.parametrize("typed", ["200-1k", "200 to 1000", "[200, 1000]", "{low: 200, high: '1k'}"])
def test_a_range_of_lengths_is_read_as_meant(load, typed):
    assert load(f"model: m\nworkload:\n  input_tokens: {typed}").workload.input_tokens == (200, 1000)


def test_a_preset_fills_in_only_what_is_left_out(load):
    workload = load(
        "model: m\nworkload: batch", **{"workload.concurrency": "4", "workload.output_tokens": 9}
    ).workload
    assert (workload.input_tokens, workload.output_tokens) == ((500, 1500), 9)
    assert [str(level) for level in workload.levels] == ["4 users"]


def test_a_mistake_keeps_its_place_apart_from_its_cause():
    with pytest.raises(BadDocument) as caught:
        tuner.load_spec(parse_document("model: m\nbudget: {trials: 0}", "chat.yaml"))
    error = pickle.loads(pickle.dumps(caught.value))  # as from a worker
    [mistake] = error.mistakes
    assert mistake == Mistake("chat.yaml", 2, mistake.cause, "budget.trials")
    assert (
        str(error)
        == f"chat.yaml, line 2: {error.cause}"
        == f"chat.yaml, line 2: budget.trials: {mistake.cause}"
    )
    fault = pickle.loads(pickle.dumps(tuner.MachineFault("it broke.", "Mend it.")))
    assert str(fault) == "it broke. Mend it."
    assert fault.cause == "it broke."
