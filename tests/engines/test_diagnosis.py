import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tuner.engines.diagnosis.root_cause import Diagnosis
from tuner.report.diagnosis import diagnosis_lines

ERROR = "\x1b[0;36m(Worker_TP1 pid=12)\x1b[0;0m ERROR 05-06 07:08:09 [executor.py:10] "
NOISE = [
    "WARNING 05-06 07:08:01 [a.py:1] ImportError: libcuda.so.1: cannot open shared object file",
    "ERROR 05-06 07:08:02 [b.py:2] Cannot use this kernel: it is not supported here",
    ERROR + "Traceback (most recent call last):",
    ERROR + '  File "runner.py", line 5, in warm_up',
    ERROR + '    raise RuntimeError("CUDA out of memory occurred when warming up")',
]
WRAPPERS = [
    "RuntimeError: Connection closed by peer [127.0.0.1]:4",
    "Exception: WorkerProc initialization failed due to an exception in a background process.",
    "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}",
]


def diagnose(*lines):
    diagnosis = Diagnosis()
    for line in lines:
        diagnosis.read(line)
    return diagnosis.failure("unknown", "it exited", quote_log=True)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("out_of_memory", "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 9.00 GiB."),
        ("out_of_memory", "ValueError: 2 GiB on kv cache allocation is less than requested memory"),
        ("kv_cache_too_small", "ValueError: To serve at least one request with the model's max seq len (9)"),
        ("device_busy", "ValueError: 1 GiB on startup is less than desired GPU memory utilization"),
        ("host_out_of_memory", "RuntimeError: DefaultCPUAllocator: can't allocate memory"),
        ("invalid_flags", "vllm serve: error: argument --dtype: invalid choice: 'int3'"),
        ("invalid_flags", "AssertionError: 1000 is not divisible by 3"),
        ("invalid_flags", "Value error, these two options exclude each other"),
        ("unsupported", "NotImplementedError: sparse attention"),
        ("environment", "ModuleNotFoundError: No module named 'flashinfer'"),
        ("environment", "RuntimeError: Cannot find library: libxgrammar_bindings.so"),
        ("model_unavailable", "RuntimeError: Cannot find any model weights with `/m`"),
        ("communication", "torch.distributed.DistBackendError: NCCL error in: comm.cpp:9"),
        ("engine_crash", "RuntimeError: CUDA error: device-side assert triggered"),
        ("unknown", "KeyError: 'layers.0.gate'"),
    ],
)
def test_the_root_cause_is_found_among_noise_and_wrappers(kind, cause):
    found = diagnose(*NOISE, ERROR + cause, *WRAPPERS)
    assert (found.kind, found.cause) == (kind, cause)


def test_flags_can_avoid_an_optional_library_but_not_an_essential_one():
    assert diagnose("ModuleNotFoundError: No module named 'flashinfer'").flags_can_help
    assert not diagnose("ModuleNotFoundError: No module named 'torch'").flags_can_help


def test_a_wrapper_is_not_taken_for_the_cause():
    assert (
        diagnose("9 heads must be divisible by tensor parallel size (2)", WRAPPERS[-1]).kind
        == "invalid_flags"
    )


def test_a_log_with_no_error_gives_what_was_seen():
    assert diagnose("goodbye").cause == "it exited; its last line was: goodbye"


@given(st.lists(st.text()))
def test_no_warning_changes_the_diagnosis(texts):
    warnings = [f"WARNING 05-06 07:08:01 [a.py:1] out of memory {text}" for text in texts]
    assert diagnose(*warnings, "KeyError: 1", *warnings).cause == "KeyError: 1"


CHIP = (
    "[ERROR] the socversion Ascend910B1 of bin package does not match the current device socverison "
    "Ascend310P3."
)
TOO_SMALL = (
    "ValueError: To serve at least one request with the model's max seq len (8192), (0.35 GiB KV cache is "
    "needed, "
    "which is larger than the available KV cache memory (0.05 GiB). The estimated maximum model length "
    "is 1024."
)
HEALTHY = [
    *NOISE[:2],
    "INFO:     Application startup complete.",
    'INFO: 127.0.0.1:1 - "POST /v1/completions" 200 OK',
]


@pytest.fixture
def whole(tmp_path):
    def read(lines, encode=str.encode, joint="\n"):
        (tmp_path / "log").write_bytes(encode(joint.join(lines)))
        return tuner.diagnose(tmp_path / "log")

    return read


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "llm-1  | ",
        "\x1b[36m(RayWorkerWrapper pid=7, ip=10.0.0.1)\x1b[0m ",
        "[rank3]: ",
        "2026-01-02T03:04:05.6Z ",
        "[1;36m(E pid=1)[0;0m ",
    ],
)
def test_prefixes_and_pasting_hide_neither_the_cause_nor_its_bounds(whole, prefix):
    lines = [prefix + line for line in (*NOISE, ERROR + TOO_SMALL, *WRAPPERS)]
    found = whole(lines)
    assert (found["kind"], found["cause"]) == ("kv_cache_too_small", TOO_SMALL)
    assert (found["bounds"], found["sizes"]["kv_needed_gib"]) == ({"max-model-len": {"max": 1024}}, 0.35)
    assert whole(lines, joint=" ")["kind"] == "kv_cache_too_small"


def test_a_build_for_another_chip_is_blamed_and_not_the_operation_that_failed(whole):
    found = whole([CHIP, ERROR + "RuntimeError: LinearOperation CreateOperation failed!", *WRAPPERS])
    assert (found["kind"], found["cause"][:26], found["flags_can_help"]) == (
        "environment",
        "the socversion Ascend910B1",
        False,
    )
    assert "built for Ascend910B1, and this chip is Ascend310P3" in found["advice"]


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        (HEALTHY, "none"),
        (
            [*HEALTHY, "INFO:     Shutting down", ERROR + "vllm.v1.engine.exceptions.EngineDeadError: dead"],
            "none",
        ),
        ([*HEALTHY, ERROR + "ValueError: This model does not support images"], "none"),
        ([*HEALTHY, ERROR + "torch.OutOfMemoryError: CUDA out of memory."], "out_of_memory"),
        (
            [ERROR + "RuntimeError: Worker failed with error 'Not adapted to the current size!!!', please"],
            "unsupported",
        ),
        ([*NOISE[:1], "run.sh: line 3:  99 Killed    vllm serve a/b"], "host_out_of_memory"),
        ([ERROR + "RuntimeError: the frobnicator is sad", *WRAPPERS[1:]], "unknown"),
        ([NOISE[0], "llm-1 exited with code 137"], "host_out_of_memory"),
        (["run.sh: line 1: 7 Illegal instruction (core dumped) llama-server"], "environment"),
        (["RuntimeError: CUDA error: an illegal instruction was encountered"], "engine_crash"),
        (["Dear diary"], "unknown"),
        ([NOISE[0], "KeyboardInterrupt: terminated"], "timeout"),
        (["0.00.007.366 E gguf_init_from_file_ptr: bad GGUF version: 0"], "model_unavailable"),
        (
            [
                "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9.00 MiB on device 0: cudaMalloc "
                "failed: out of memory"
            ],
            "out_of_memory",
        ),
    ],
)
@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_a_whole_log_says_whether_the_engine_failed(whole, lines, kind, encode):
    assert whole(lines, encode)["kind"] == kind


def test_the_command_reads_a_file_or_standard_input(lab):
    (lab.folder / "log").write_text(ERROR + TOO_SMALL)
    assert "Bound:  max-model-len at most 1024" in lab.tuner("diagnose", "log").stdout
    with (lab.folder / "log").open() as piped:
        assert (
            json.loads(lab.tuner("diagnose", "-", "--json", stdin=piped).stdout)["kind"]
            == "kv_cache_too_small"
        )
    assert "can't be read" in lab.tuner("diagnose", "absent", expect=2).stderr


def raised(error, file="vllm/v1/engine/core.py", function="run", source="raise ValueError("):
    frame = f'  File "/lib/site-packages/{file}", line 9, in {function}'
    return [
        ERROR + line
        for line in ("Traceback (most recent call last):", frame, f"    {source}", *error.split("\n"))
    ]


@pytest.mark.parametrize(
    ("lines", "kind", "in_cause", "in_advice"),
    [
        (
            raised(
                "ValidationError: 2 validation errors for CacheConfig\nblock_size\n  Field required "
                "[type=missing, input_value=1]"
            ),
            *("invalid_flags", "block_size: Field required", "flag"),
        ),
        (
            raised("AssertionError", source="assert heads % tp_size == 0"),
            "invalid_flags",
            "heads % tp_size",
            "tensor-parallel",
        ),
        (raised("ImportError:\nThis tokenizer needs protobuf"), "environment", "needs protobuf", "Install"),
        (
            raised("RuntimeError: Buffer overflow when allocating memory for tmp_s"),
            "out_of_memory",
            "tmp_s",
            "WORKSPACE",
        ),
        (
            raised("HarmonyError: error downloading or loading vocab file"),
            "model_unavailable",
            "vocab",
            "TIKTOKEN",
        ),
        (
            raised("RuntimeError: x\nEE9999: Alloc sq cq fail, stream_id=9"),
            "unsupported",
            "stream_id",
            "capture_sizes",
        ),
        (
            raised(
                "DistBackendError: NCCL error\nLast error:\nError while attaching to shared memory segment "
                "/dev/shm/n"
            ),
            *("host_out_of_memory", "/dev/shm/n", "--shm-size"),
        ),
        (raised("RuntimeError: cudaErrorUnsupportedPtxVersion"), "environment", "Ptx", "Upgrade the driver"),
        (
            raised("RuntimeError: HIP error: invalid device function"),
            "unsupported",
            "HIP",
            "PYTORCH_ROCM_ARCH",
        ),
    ],
)
def test_the_cause_is_whole_and_the_advice_fits_it(whole, lines, kind, in_cause, in_advice):
    found = whole(lines)
    assert (found["kind"], in_cause in found["cause"], in_advice in found["advice"]) == (kind, True, True)


def test_too_few_mamba_blocks_bound_the_batch(whole):
    error = "ValueError: max_num_seqs (256) exceeds available Mamba cache blocks (90). "
    assert whole(raised(error + "Please lower max_num_seqs to at most 90"))["bounds"] == {
        "max-num-seqs": {"max": 90}
    }


def test_of_several_starts_the_last_is_reported_and_the_others_are_named(whole):
    banner = "INFO 05-06 07:08:00 [api_server.py:1] vLLM API server version 0.20.0"
    first = [banner, banner, *raised("torch.OutOfMemoryError: CUDA out of memory."), WRAPPERS[-1]]
    found = whole([*first, *first, banner, *raised(TOO_SMALL), WRAPPERS[-1]])
    assert (found["kind"], found["starts"]) == ("kv_cache_too_small", 3)
    assert [each["kind"] for each in found["earlier"]] == ["out_of_memory"] * 2
    recovered = whole([*first, banner, *HEALTHY])
    assert (recovered["kind"], recovered["starts"], whole(first)["starts"]) == ("none", 2, 1)
    assert "Starts: 2, and this is the last" in "\n".join(diagnosis_lines(recovered))


def test_a_flattened_traceback_is_no_part_of_the_record_before_it(whole):
    lines = [NOISE[0], "Traceback (most recent call last):", 'File "a.py", line 1, in f', TOO_SMALL]
    assert whole(lines, joint=" ")["cause"] == TOO_SMALL


@pytest.mark.parametrize(
    ("error", "kind", "in_advice"),
    [
        ("AssertionError: fast_mla needs sm_100, found sm_90", "unsupported", "another kind of GPU"),
        ("ValueError: --fused-norm requires Blackwell", "unsupported", "another kind of GPU"),
        ("ImportError: cannot import name 'Old' from 'transformers.utils'", "environment", "of transformers"),
        (
            "AttributeError: 'AcmeConfig' object has no attribute 'rope_theta'",
            "environment",
            "of transformers",
        ),
        ("ImportError: _C.so: undefined symbol: _ZN3c10", "environment", "don't fit each other"),
        ("RuntimeError: UVA is not available", "environment", "PIN_MEMORY"),
        (
            "ValueError: Failed to promote local KV cache specs to one unified type.",
            "unsupported",
            "connector",
        ),
        ("ValueError: KV cache tensors overlap.", "unsupported", "no-enable-extensible"),
        (
            "ValueError: Following weights were not initialized from checkpoint: {'a'}",
            "model_unavailable",
            "tensors",
        ),
        ("KeyError: 'layers.0.mlp.w2_weight_scale'", "model_unavailable", "tensors"),
        ("error loading model: missing tensor 'blk.0.ffn'", "model_unavailable", "tensors"),
        ("SafetensorError: Error while deserializing header", "model_unavailable", "Download it again"),
        ("GatedRepoError: 401", "model_unavailable", "HF_TOKEN"),
        ("LocalEntryNotFoundError: no snapshot", "model_unavailable", "firewall"),
        ("ValueError: Model architecture A is not supported in-tree anymore", "model_unavailable", "dropped"),
        (
            "ValueError: Externally held weights on device 0 exceed it",
            "kv_cache_too_small",
            "Raise gpu-memory",
        ),
        ("RuntimeError: Error 802: system not yet initialized", "environment", "fabricmanager"),
        ("RuntimeError: nvcc fatal : Unsupported gpu architecture 'compute_120'", "environment", "too old"),
    ],
)
def test_a_known_error_gets_its_own_advice(error, kind, in_advice):
    found = diagnose(*raised(error), *WRAPPERS)
    assert (found.kind, found.cause) == (kind, error)
    assert in_advice in found.advice
    assert ("firewall" in found.advice) == (in_advice == "firewall")


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        (raised("ValueError: Odd.", "vllm/config/lora.py"), "invalid_flags"),
        (raised("ValueError: Odd.", "vllm/model_executor/layers/quantization/fp8.py"), "unsupported"),
        (raised("AssertionError: head_dim must be 64", "aiter/ops/mla.py"), "unsupported"),
        (raised("KeyError: 'w'", "vllm/model_executor/models/a.py", "load_weights"), "model_unavailable"),
        (raised("TypeError: odd", "vllm/transformers_utils/config.py"), "environment"),
        (raised("AttributeError: module 'triton' has no attribute 'x'"), "environment"),
        (raised("ValueError: Unknown EPLB policy: x", "vllm/platforms/interface.py"), "invalid_flags"),
        (raised("ValueError: Audio is not supported"), "unsupported"),
        (raised("ValueError: No free blocks available", "vllm/v1/core/kv_cache_utils.py"), "engine_crash"),
        (raised("ValidationError: 1 validation error for A\n  Value error, odd"), "invalid_flags"),
        (["LoRA is not supported on this device yet"], "unsupported"),
    ],
)
def test_a_guess_or_a_broad_kind_gets_no_advice(whole, lines, kind):
    found = whole(lines)
    assert (found["kind"], found["advice"]) == (kind, "")


@pytest.mark.parametrize("error", ["NotImplementedError", "StopIteration", "_queue.Empty"])
def test_an_error_with_no_message_is_named_by_what_raised_it(whole, error):
    found = whole([*raised(error, "vllm/a.py", "tie"), *WRAPPERS])
    assert found["cause"] == f"{error}: raised at vllm/a.py:9 in tie"


def test_an_unknown_error_has_its_own_place_though_ranks_print_at_once(whole):
    first = raised("KeyError: 'gate'", "vllm/a.py", "route")
    second = [line.replace("TP1 pid=12", "TP2 pid=13") for line in raised("KeyError: 2", "vllm/b.py")]
    found = whole([line for pair in zip(first, second, strict=True) for line in pair])
    assert list(diagnosis_lines(found))[:3] == [
        "Kind:   unknown",
        "Cause:  KeyError: 'gate'",
        "Place:  vllm/a.py:9 in route (Worker_TP1 pid=12)",
    ]


DIED = "(EngineCore pid=5) ERROR 05-06 07:08:10 [e.py:1] Worker proc W-1 died unexpectedly"


@pytest.mark.parametrize(
    "line",
    [
        "CUDA error (csrc/attn.cu:71): invalid argument",
        "Failed: Cuda error csrc/attn.cu:71 'invalid argument'",
        "GPUassert: invalid argument csrc/attn.cu:71",
        "python: csrc/attn.cu:71: void run(): Assertion `n > 0' failed.",
    ],
)
def test_compiled_code_that_ends_its_process_is_the_cause(whole, line):
    found = whole([line, DIED, WRAPPERS[-1]])
    assert (found["kind"], found["cause"], found["place"]) == ("engine_crash", line, "csrc/attn.cu:71")


def test_a_log_that_names_no_cause_gives_the_death_or_the_last_error(whole):
    assert whole([*NOISE[:2], DIED, WRAPPERS[-1]])["cause"] == "Worker proc W-1 died unexpectedly"
    found = whole([*raised(WRAPPERS[-1]), "goodbye"])
    assert found["cause"].endswith(f"its last error was: {WRAPPERS[-1]}")
    assert found["place"] == "vllm/v1/engine/core.py:9 in run (Worker_TP1 pid=12)"


@pytest.mark.parametrize(
    ("progress", "is_survived"),
    [
        ('(Worker_TP1 pid=12) INFO: 127.0.0.1:1 - "POST /v1/completions" 200 OK', True),
        ("(EngineCore pid=5) INFO 05-06 07:08:09 [c.py:1] Initializing a V1 LLM engine", True),
        ("(Worker_TP2 pid=13) INFO 05-06 07:08:09 [c.py:1] Model loading took 1 GiB", False),
    ],
)
def test_an_error_that_was_survived_gives_way_to_a_later_one(whole, progress, is_survived):
    early, late = "ValueError: Audio is not supported", "KeyError: 'gate'"
    found = whole([*HEALTHY, *raised(early), progress, *raised(late), WRAPPERS[-1]])
    assert found["cause"] == (late if is_survived else early)


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", True),
        ("AssertionError: Error in memory profiling.", True),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_only_the_machines_failures_are_faults(error, is_fault):
    assert diagnose(error).fault == is_fault


@pytest.mark.parametrize(
    ("words", "bounds"),
    [
        ("Reduce --block-size to 32 or less.", {"block-size": {"max": 32}}),
        (
            "increase `--gpu-memory-utilization` to more than 0.41, or",
            {"gpu-memory-utilization": {"min": 0.41}},
        ),
        ("Reduce swap_space to 12.5 GiB.", {}),
        ("Reduce it to at most 4.", {}),
    ],
)
def test_a_limit_that_an_error_asks_for_bounds_its_flag(words, bounds):
    assert diagnose(f"ValueError: {words}").bounds == bounds
