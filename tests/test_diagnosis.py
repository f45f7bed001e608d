import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.diagnosis.root_cause import Diagnosis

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
    assert diagnose("Value 3 is not divisible by 2", WRAPPERS[-1]).kind == "invalid_flags"


def test_a_log_with_no_error_gives_what_was_seen():
    assert diagnose("goodbye").cause == "it exited; its last line was: goodbye"


@given(st.lists(st.text()))
def test_no_warning_changes_the_diagnosis(texts):
    warnings = [f"WARNING 05-06 07:08:01 [a.py:1] out of memory {text}" for text in texts]
    assert diagnose(*warnings, "KeyError: 1", *warnings).cause == "KeyError: 1"
