"""Says what configs mean to a vLLM. Its own Python is given this file's text to run.

It uses the standard library alone, of Python 3.8 and later. `engines/resolver.py` describes what it reads
and writes. It imports vLLM once, and answers each question in a fork, since resolving a config changes
the variables and caches of its process.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import enum
import gc
import hashlib
import importlib
import json
import logging.config
import os
import re
import signal
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_QUESTION_S = 120
_DEVICES = "_VISIBLE_DEVICES"
_DIFFERS_EACH_TIME = re.compile(r"instance_id|\w*_port(_list)?")
_NAMES_A_THING = re.compile(r"(^|[-_])(model|tokenizer|name|port|dir|path|token|key|revision)$")
_FIELDS_BY_FLAG = {"kv_cache_dtype": "cache_dtype"}
# The flags that name a kernel, by the kind of layer that runs it.
_KERNEL_FLAGS = {"attention": "attention_backend", "linear": "linear_backend", "moe": "moe_backend"}
_DEEPEST = 8
# torch's error for a tensor with no data, and vLLM's for a model's code that it could not import.
_NO_REFUSAL = re.compile(r"\bmeta (tensor|device|backend)|'Meta' backend|failed to be inspected")


class Refused(Exception):
    pass


class _Watch:
    """What makes an answer doubtful: it may hold only for this process, which is not a real launch."""

    lacked = ""  # what vLLM reached for, and a launch would have had
    variables_read: set[str] = set()  # while importing, so that a fork can no longer change them


def _lack(what: str) -> NoReturn:
    _Watch.lacked = what
    raise OSError(f"it needs {what} to tell")


def _hide_the_cards() -> None:
    """`putenv` reaches the driver and not `os.environ`, so vLLM still learns which cards are meant."""
    for name in os.environ:
        if name.endswith(_DEVICES):
            os.putenv(name, "-1")
    os.putenv("CUDA_VISIBLE_DEVICES", "")  # vLLM's own subprocesses would take -1 for a card's number


def _keep_torch_off_the_cards() -> None:
    cuda = importlib.import_module("torch").cuda
    cuda._lazy_init = lambda: _lack("a card")
    cuda.get_device_properties = lambda device=None: _CardProperties()
    cuda.current_device = lambda: 0
    cuda.get_device_capability = lambda device=None: _capability()


def _capability() -> tuple[int, int]:
    """From NVML, which opens no card. vLLM's other platforms would ask torch again."""
    platform = _module("platforms").current_platform
    if not type(platform).__name__.startswith("Nvml"):
        _lack("a card")
    major, minor = platform.get_device_capability()
    return major, minor


def _keep_off_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. vLLM would look for kernels on its vendors' sites."""
    host = None
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host and host not in ("localhost", "127.0.0.1", "::1"):
        _lack("the network")


class _CardProperties:
    multi_processor_count = 132  # kernels size their buffers by it, but are not chosen by it

    def __getattr__(self, name: str) -> NoReturn:
        _lack("a card")


def _watch_the_variables() -> None:
    class Noting(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            _Watch.variables_read.add(name)
            return super().__getitem__(name)

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, value)
            _hide_the_cards()

        def __delitem__(self, name: str) -> None:
            super().__delitem__(name)
            _hide_the_cards()

        def copy(self) -> dict[str, str]:
            return {name: super(Noting, self).__getitem__(name) for name in self}

    os.environ.__class__ = Noting


class _Vllm:
    def __init__(self) -> None:
        def refuse(message: str) -> NoReturn:
            raise Refused(message)

        try:
            parsers = _module("utils.argparse_utils")
        except ImportError:  # before 0.11
            parsers = _module("utils")
        self._serve = _module("entrypoints.cli.serve").ServeSubcommand()
        self._parser = parsers.FlexibleArgumentParser()
        serve_parser = self._serve.subparser_init(self._parser.add_subparsers(dest="subparser"))
        self._parser.error = serve_parser.error = refuse
        self._flags = [action.dest for action in serve_parser._actions if action.option_strings]
        self._flags.remove("help")

    def refusals(self, settings: list[list[str]]) -> list[str | None]:
        found: list[str | None] = []
        for words in settings:
            try:
                _check_names(self._parser.parse_args(["serve", "model", *words]))
                found.append(None)
            except Exception as error:  # noqa: BLE001 - a flag's type may raise anything
                found.append(_in_one_line(error))
        return found

    def config(self, words: list[str], devices: int) -> dict[str, Any]:
        arguments, config = self._resolved(words, devices)
        fields, hash_config = _fields_of(config), getattr(_module("config.utils"), "hash_config", None)
        compile_key = hash_config(config) if hash_config else config.compute_hash()
        settings, outside_the_config = _keys_of("compilation-config", _plain(config.compilation_config)), {}
        for flag in self._flags:
            value = _plain(_value_of(*fields[flag]) if flag in fields else getattr(arguments, flag, None))
            settings[flag.replace("_", "-")] = value
            if flag not in fields and not hasattr(config, flag):
                outside_the_config[flag] = value
        named_kernels = {}
        for flag in fields.keys() & _KERNEL_FLAGS.values():  # `kernels` says what comes of these
            named_kernels[flag.replace("_", "-")] = _plain(_value_of(*fields[flag]))
            setattr(*fields[flag], None)
        return {
            "settings": {name: _if_it_tunes(name, value) for name, value in settings.items()},
            "digest": _digest([_plain(config), outside_the_config]),
            "named_kernels": named_kernels,
            "compile_key": compile_key,
        }

    def kernels(self, words: list[str], devices: int) -> dict[str, str]:
        """Builds the model with no weights. These calls are private, and so the first to break."""
        collect = _module("model_inspection").collect_layer_backends
        _, config = self._resolved(words, devices)
        torch = importlib.import_module("torch")
        _stand_in_for_other_ranks(config)
        torch.set_default_dtype(config.model_config.dtype)
        build = _module("model_executor.model_loader.utils").initialize_model
        with _module("config").set_current_vllm_config(config), _without_memory(torch):
            layers = collect(_unless_refused(lambda: build(vllm_config=config)))
        found = {}
        for kind, flag in _KERNEL_FLAGS.items():
            names = sorted({each.backend for each in layers if each.kind == kind})
            # The name of a method stands for whichever kernel it picks later. A draft is not built at all.
            is_told = not any(name.endswith("Method") for name in names) and names != ["unquantized"]
            if is_told and not config.speculative_config:
                found[flag.replace("_", "-")] = " ".join(names)
        return found

    def _resolved(self, words: list[str], devices: int) -> tuple[argparse.Namespace, Any]:
        # Whether a config has room is for the tuner to say, which may plan for another host.
        platform = _module("platforms").current_platform
        platform.device_count = lambda: devices
        usage = _module("usage.usage_lib").UsageContext.OPENAI_API_SERVER
        engine_arguments = _module("engine.arg_utils").AsyncEngineArgs

        def resolve() -> tuple[argparse.Namespace, Any]:
            arguments = self._parser.parse_args(["serve", *words])
            arguments.model = arguments.model_tag
            self._serve.validate(arguments)
            return arguments, engine_arguments.from_cli_args(arguments).create_engine_config(usage)

        found: tuple[argparse.Namespace, Any] = _unless_refused(resolve)
        return found


def _unless_refused(work: Callable[[], Any]) -> Any:
    """vLLM refuses a config with these errors. Any other is more likely this program's own fault."""
    try:
        return work()
    except (ValueError, NotImplementedError) as error:
        if _NO_REFUSAL.search(str(error)):
            raise
        raise Refused(_in_one_line(error)) from error


def _in_one_line(error: Exception) -> str:
    of_pydantic = getattr(error, "errors", None)
    if callable(of_pydantic):
        said = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in of_pydantic()]
        text = "; ".join(each.lstrip(": ").replace("Value error, ", "") for each in said)
    else:
        text = str(error)
    return " ".join(text.split())[:600]


def _check_names(parsed: argparse.Namespace) -> None:
    """The parser takes any word for these."""
    method = getattr(parsed, "quantization", None) or ""
    if method.startswith("fp8_per"):  # a vendor's plugin adds its own methods only later
        known = _module("model_executor.layers.quantization").QUANTIZATION_METHODS
        if method not in known:
            raise ValueError(f"it has no quantization method {method}")
    backend = getattr(parsed, "attention_backend", None)
    if backend:
        _module("config").AttentionConfig(backend=backend)


@contextlib.contextmanager
def _without_memory(torch: Any) -> Iterator[None]:
    """Every tensor is made on the meta device, also where a layer asks for a card."""

    class OnMeta(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            named = dict(kwargs or {})
            if str(named.get("device")).startswith("cuda"):
                named["device"] = "meta"
            return function(*args, **named)

    torch.cuda.Stream = torch.cuda.Event = torch.Stream = torch.Event = _Idle
    # No layer is run, and wrapping each for the compiler takes longer than building it.
    torch.compile = lambda function=None, **_: function or (lambda decorated: decorated)
    with torch.device("meta"), OnMeta():
        yield


class _Idle:
    """Stands in for a card's stream or event, which layers make but don't use while they are built."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class _Group:
    """Stands in for a group of ranks, as its first one sees it."""

    rank = rank_in_group = local_rank = 0
    is_first_rank = is_last_rank = True
    device_communicator = None

    def __init__(self, size: int) -> None:
        self.world_size, self.ranks = size, list(range(size))
        self.device_group = self.cpu_group = types.SimpleNamespace(size=lambda: size, rank=lambda: 0)


def _stand_in_for_other_ranks(config: Any) -> None:
    """The model is built as one stage of a pipeline, so that all its layers are seen."""
    layout, state = config.parallel_config, _module("distributed.parallel_state")
    tensor, replicas = layout.tensor_parallel_size, layout.data_parallel_size
    sizes = {"_TP": tensor, "_ETP": tensor, "_DP": replicas, "_EP": tensor * replicas}
    sizes["_DCP"] = layout.decode_context_parallel_size
    for name, kind in state.__annotations__.items():
        if "GroupCoordinator | None" in str(kind):
            setattr(state, name, _Group(sizes.get(name, 1)))


def _fields_of(config: Any) -> dict[str, tuple[Any, str]]:
    """By the name of a flag, the part of the config that holds its value, and the field there."""
    fields: dict[str, tuple[Any, str]] = {}
    for name in ("model", "cache", "scheduler", "parallel", "load", "kernel", "attention", "mamba"):
        part = getattr(config, f"{name}_config", None)
        for field in _attributes_of(part) if part else ():
            fields.setdefault(field, (part, field))
            fields.setdefault(f"{name}_{field}", (part, field))
    fields.update({flag: fields[field] for flag, field in _FIELDS_BY_FLAG.items() if field in fields})
    return fields


def _attributes_of(part: Any) -> dict[str, Any]:
    """Of a dataclass. Some of what vLLM works out is kept beside its fields."""
    declared = {field.name: getattr(part, field.name, None) for field in dataclasses.fields(part)}
    return {**declared, **getattr(part, "__dict__", {})}


def _value_of(part: Any, field: str) -> Any:
    return getattr(part, f"resolved_{field}", getattr(part, field))


def _plain(value: Any, depth: int = 0) -> Any:
    """As JSON, less what differs between two runs of one config."""
    if isinstance(value, enum.Enum):
        return int(value) if isinstance(value, int) else value.name
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = _attributes_of(value)
    if isinstance(value, dict) and depth < _DEEPEST:
        kept = (name for name in value if not _DIFFERS_EACH_TIME.fullmatch(str(name)))
        return {str(name): _plain(value[name], depth + 1) for name in kept}
    if isinstance(value, (list, tuple, set, frozenset)) and depth < _DEEPEST:
        items = sorted(value, key=str) if isinstance(value, (set, frozenset)) else value
        return [_plain(each, depth + 1) for each in items]
    return re.sub(r"^torch\.| at 0x[0-9a-f]+", "", repr(value))


def _keys_of(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {name: value}
    found = {}
    for key, each in value.items():
        if not key.startswith("_"):
            found.update(_keys_of(f"{name}.{key}", each))
    return found


def _if_it_tunes(name: str, value: Any) -> Any:
    """None for a path, a port or a name, which say nothing of the release and may be private."""
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z]\w{0,31}", value)
    return value if (is_word or isinstance(value, (int, float))) and not _NAMES_A_THING.search(name) else None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _module(name: str) -> Any:
    return importlib.import_module(f"vllm.{name}")


def _reply_to(vllm: _Vllm, question: dict[str, Any]) -> dict[str, Any]:
    for name in question["env"]:
        if name in _Watch.variables_read or name.endswith(_DEVICES):
            return {"error": f"it reads {name} as it is imported"}
    for name, value in question["env"].items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    _Watch.lacked = ""
    try:
        reply = {"answer": getattr(vllm, question["topic"])(*question["arguments"])}
    except Refused as refusal:
        reply = {"refusal": str(refusal)}
    # vLLM may have caught the error, and gone on to refuse or choose otherwise than it would at a launch.
    if _Watch.lacked and ("refusal" in reply or question["topic"] == "kernels"):
        return {"error": f"it needs {_Watch.lacked} to tell"}
    return reply


def _in_a_fork(work: Callable[[], dict[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Its reply, and the modules that it had to import."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        signal.alarm(_QUESTION_S)
        known = set(sys.modules)
        try:
            reply = work()
        except BaseException as error:  # noqa: BLE001 - whatever it is, there is no answer
            reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
        with os.fdopen(writing, "w") as pipe:
            json.dump([reply, [name for name in sys.modules if name not in known]], pipe)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        written = pipe.readline()
    if not written:
        return {"error": "the process that resolved it died"}, []
    reply, modules = json.loads(written)
    return reply, modules


def _import_for_the_next(modules: list[str]) -> None:
    for name in modules:
        if name.startswith(("vllm.", "transformers.")) and name not in sys.modules:
            with contextlib.suppress(Exception):
                importlib.import_module(name)


def main() -> None:
    sys.path = [folder for folder in sys.path if folder]  # an image may start in a checkout named vllm
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    # vLLM sets its log up again for each config, which takes longer than resolving it.
    logging.config.dictConfig = lambda config: None
    sys.addaudithook(_keep_off_the_network)
    _watch_the_variables()
    _hide_the_cards()
    _keep_torch_off_the_cards()
    vllm = _Vllm()
    for number in (1, 2):  # from here on, its log would only get between the replies
        os.dup2(os.open(os.devnull, os.O_WRONLY), number)
    gc.disable()  # a collection in a fork would copy every page that holds an object
    for line in sys.stdin:
        question = json.loads(line)
        reply, modules = _in_a_fork(lambda: _reply_to(vllm, question))  # noqa: B023 - it is called at once
        replies.write("\n" + json.dumps({"reply": reply}) + "\n")
        _import_for_the_next(modules)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    main()
