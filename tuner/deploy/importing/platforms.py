"""Where each serving platform keeps its model, flags and variables. Each is a function in `_PLATFORMS`."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.units import describe
from tuner.deploy.importing.containers import Place, at, listed
from tuner.spec.document import parse_document

Documents = Sequence[Any]
_SERVE = ["vllm", "serve"]
_MOUNTED = "/mnt/models"  # where KServe puts what it downloads


@dataclass
class PlatformContainer:
    place: Place
    container: Mapping[str, Any]  # as in a pod
    model: str | None = None  # where its arguments name none
    flags: Mapping[str, Any] = field(default_factory=dict)  # which its arguments override
    devices: Any = None  # of each node
    notes: list[str] = field(default_factory=list)
    nodes: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | None):
            raise BadInput(f"expected the model's id or folder, but found {describe(self.model)}.")
        if found := re.fullmatch(r"([\w.-]+/[\w.-]+):([\w.-]+)", self.model or ""):
            self.model, self.flags = found[1], {"revision": found[2], **self.flags}


def deployments_in(data: Any, documents: Documents) -> list[PlatformContainer]:
    return (
        [each for platform in _PLATFORMS for each in platform(data, documents)]
        if isinstance(data, dict)
        else []
    )


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise BadInput(f"{what}: expected 'name: value' pairs, but found {describe(value)}.")
    return dict(value or {})


def flags_from(settings: Any, leaving: Sequence[str] = (), **renamed: str) -> dict[str, Any]:
    """From keys in camelCase or snake_case."""
    entries = settings.items() if isinstance(settings, dict) else ()
    kept = (
        (str(renamed.get(key, key)), value)
        for key, value in entries
        if key not in leaving and value not in (None, "")
    )
    return {re.sub(r"_|(?<=[a-z])(?=[A-Z])", "-", key).lower(): value for key, value in kept}


def serving(arguments: Any, env: Any, image: str = "") -> dict[str, Any]:
    return {"name": "", "image": image, "command": _SERVE, "args": listed(arguments), "env": listed(env)}


def _without_switches_off(flags: dict[str, Any], *always_given: str) -> dict[str, Any]:
    """Where a platform passes a switch only if it is on, off leaves vLLM's default."""
    return {name: value for name, value in flags.items() if value != "false" or name in always_given}


def _model_at(uri: Any, notes: list[str]) -> str | None:
    """With `:REVISION` behind it, if it names one."""
    scheme, _, path = str(uri or "").partition("?")[0].rpartition("://")  # a query may hold a signature
    if scheme in ("", "hf"):
        return path or None
    notes.append(
        f"The platform fetches the model from {scheme}://{path}. Give its id, or a folder that holds it."
    )
    return None


_STACK_NAMES = {
    "enableLoRA": "enable-lora",
    "enableTool": "enable-auto-tool-choice",
    "maxLoras": "max-loras",
    "gpuMemoryUtilization": "gpu-memory-utilization",
}
_OF_THE_POD = (
    "shmSize",
    "requestCPU",
    "requestMemory",
    "initContainer",
    "extraVolumes",
    "raySpec",
    "chatTemplateConfigMap",
)
_NO_FLAGS = ("extraArgs", "env", "v0", "v1", "prometheusMultiprocDir")


def _stack_notes(settings: Any) -> list[str]:
    uses_lmcache = "true" in (at(settings, key, "enabled") for key in ("lmcacheConfig", "lmCacheConfig"))
    unused = [key for key in _OF_THE_POD if at(settings, key)] + ["LMCache"] * uses_lmcache
    return [f"Trials run without: {', '.join(unused)}."] if unused else []


def _production_stack(data: Any, _: Documents) -> Iterator[PlatformContainer]:
    shared = at(data, "servingEngineSpec")
    for index, entry in enumerate(listed(at(shared, "modelSpec"))):
        config = _mapping(at(entry, "vllmConfig"), "vllmConfig")
        of_model = {
            key: at(entry, key) for key in ("enableLoRA", "enableTool", "toolCallParser", "chatTemplate")
        }
        flags = flags_from(of_model, **_STACK_NAMES) | flags_from(config, _NO_FLAGS, **_STACK_NAMES)
        # The chart turns prefix caching off unless it is asked for.
        flags = ({"enable-prefix-caching": "false"} if config else {}) | flags
        flags |= {"chat-template": f"/templates/{name}"} if (name := at(entry, "chatTemplate")) else {}
        env = [f"{key}={value}" for key, value in _mapping(at(shared, "configs"), "configs").items()]
        env += [*listed(at(entry, "env")), *["VLLM_USE_V1=0"] * (at(config, "v0") in ("1", "true"))]
        env += ["HF_TOKEN"] * bool(at(entry, "hf_token")) + ["VLLM_API_KEY"] * bool(at(shared, "vllmApiKey"))
        image = ":".join(str(part) for key in ("repository", "tag") if (part := at(entry, key)))
        yield PlatformContainer(
            ("servingEngineSpec", "modelSpec", index),
            serving(at(config, "extraArgs"), env, image),
            at(entry, "modelURL"),
            _without_switches_off(flags, "enable-prefix-caching", "enable-chunked-prefill"),
            at(entry, "requestGPU"),
            _stack_notes(entry),
        )


def _vllm_runtime(data: Any, _: Documents) -> Iterator[PlatformContainer]:
    if data.get("kind") == "VLLMRuntime":
        model, config, deployment = (
            at(data, "spec", key) for key in ("model", "vllmConfig", "deploymentConfig")
        )
        flags = flags_from(model, ("modelURL", "hfTokenSecret", "hfTokenName"), **_STACK_NAMES)
        flags |= flags_from(config, _NO_FLAGS, **_STACK_NAMES)
        env = [*listed(at(config, "env")), *["HF_TOKEN"] * bool(at(model, "hfTokenSecret", "name"))]
        image = "/".join(str(part) for key in ("registry", "name") if (part := at(deployment, "image", key)))
        yield PlatformContainer(
            ("spec",),
            serving(at(config, "extraArgs"), env, image),
            at(model, "modelURL"),
            _without_switches_off(flags, "enable-prefix-caching", "enable-chunked-prefill"),
            at(deployment, "resources", "gpu"),
            _stack_notes(at(data, "spec")),
        )


_WIDTHS = {
    "tensor": "tensor-parallel-size",
    "pipeline": "pipeline-parallel-size",
    "data": "data-parallel-size",
}
_WIDTHS |= {"dataLocal": "data-parallel-size-local", "expert": "enable-expert-parallel"}


def _widths(parallelism: Any) -> dict[str, Any]:
    return {
        flag: size
        for key, flag in _WIDTHS.items()
        if (size := at(parallelism, key)) not in (None, "1", "false")
    }


def _llm_d(data: Any, _: Documents) -> Iterator[PlatformContainer]:
    artifacts = at(data, "modelArtifacts")
    roles = [role for role in ("decode", "prefill") if artifacts and at(data, role, "create") != "false"]
    roles = [role for role in roles if at(data, role, "containers")]
    for role in roles:
        for index, entry in enumerate(listed(at(data, role, "containers"))):
            notes = [f"This is its {role} server, which trials run alone."] * (len(roles) > 1)
            model, widths = _model_at(at(artifacts, "uri"), notes), at(data, role, "parallelism")
            sizes = {"TP_SIZE": "tensor", "DP_SIZE": "data", "DP_SIZE_LOCAL": "dataLocal"}
            env = [f"{name}={at(widths, key) or 1}" for name, key in sizes.items() if name in str(entry)]
            is_custom, name = at(entry, "modelCommand") == "custom", at(artifacts, "name")
            own = {
                key: value
                for key, value in _mapping(entry, "a container").items()
                if key not in ("modelCommand", "mountModelVolume")
            }
            own |= {"name": "", "env": [*env, *listed(own.get("env"))]} | (
                {} if is_custom else {"command": _SERVE}
            )
            flags = _widths(widths) | ({"served-model-name": name} if name and name != model else {})
            yield PlatformContainer(
                (role, "containers", index), own, model, {} if is_custom else flags, notes=notes
            )


_KSERVE_NAMES = {"model_id": "model", "model_dir": "model", "model_name": "served-model-name"}
_KSERVE_NAMES |= {"model_revision": "revision", "max_length": "max-model-len", "http_port": "port"}
_OF_KSERVE = (
    r"--(backend|grpc.port|workers|enable.(grpc|docs.url|latency.logging)|predictor.\w+|return.\w+)\b"
)


def _kserve(data: Any, documents: Documents) -> Iterator[PlatformContainer]:
    if data.get("kind") != "InferenceService" or not isinstance(
        own := at(data, "spec", "predictor", "model"), dict
    ):
        return
    runtimes = (each for each in documents if str(at(each, "kind")).endswith("ServingRuntime"))
    named = (
        at(each, "spec", "containers")
        for each in runtimes
        if at(each, "metadata", "name") == own.get("runtime")
    )
    runtime: Any = next(iter(listed(next(named, None))), {})
    notes = (
        [] if runtime else ["Its ServingRuntime is not in the text, so its image and any flags are missing."]
    )
    typed = " ".join(map(shlex.quote, map(str, [*listed(at(runtime, "args")), *listed(own.get("args"))])))
    typed = typed.replace("{{.Name}}", str(at(data, "metadata", "name")))
    typed = re.sub(
        r"(?<![\w-])--(\w+)(?=[= ])", lambda found: f"--{_KSERVE_NAMES.get(found[1], found[1])}", typed
    )
    if dropped := re.findall(_OF_KSERVE, typed):
        notes.append(
            f"Left out, since they are KServe's own: {', '.join(f'--{each[0]}' for each in dropped)}."
        )
    typed = re.sub(rf"{_OF_KSERVE}([= ][^-\s]\S*)?|--model[= ]{_MOUNTED}/?(?!\S)", "", typed)
    is_vllm = "huggingfaceserver" not in (image := str(own.get("image") or at(runtime, "image") or ""))
    env = [*listed(at(runtime, "env")), *listed(own.get("env"))]
    container = serving(shlex.split(typed), env, image * is_vllm) | {"resources": own.get("resources") or {}}
    yield PlatformContainer(
        ("spec", "predictor"), container, _model_at(own.get("storageUri"), notes), notes=notes
    )


def _kserve_llm(data: Any, _: Documents) -> Iterator[PlatformContainer]:
    if data.get("kind") == "LLMInferenceService":
        spec, notes = at(data, "spec"), list[str]()
        own = _mapping(next(iter(listed(at(spec, "template", "containers"))), None), "a container")
        added = [
            at(each, "value") for each in listed(own.get("env")) if at(each, "name") == "VLLM_ADDITIONAL_ARGS"
        ]
        model, name = _model_at(at(spec, "model", "uri"), notes), at(spec, "model", "name")
        flags = _widths(at(spec, "parallelism")) | (
            {"served-model-name": name} if name and name != model else {}
        )
        if not own.get("command"):
            env = [each for each in listed(own.get("env")) if at(each, "name") != "VLLM_ADDITIONAL_ARGS"]
            own |= serving([*filter(None, added), *listed(own.get("args"))], env, own.get("image") or "")
        yield PlatformContainer(("spec",), own, model, flags, notes=notes)


def _ray_variables(holder: Any) -> dict[str, Any]:
    return _mapping(at(holder, "runtime_env", "env_vars"), "env_vars")


def ray_serve(config: Any, place: Place = (), around: Mapping[str, Any] = {}) -> PlatformContainer:
    """From an LLMConfig. `around` has the variables of its application."""
    loading, notes = at(config, "model_loading_config"), list[str]()
    source, name = at(loading, "model_source"), at(loading, "model_id")
    model = _model_at(at(source, "bucket_uri") or source or name, notes)
    flags = flags_from(at(config, "engine_kwargs"))
    flags |= {"served-model-name": name} if name and name != model else {}
    env = [f"{name}={value}" for name, value in {**around, **_ray_variables(config)}.items()]
    notes += ["Its lora_config is left out. Name the adapters in lora-modules."] * bool(
        at(config, "lora_config")
    )
    return PlatformContainer(place, serving([], env), model, flags, notes=notes)


def _ray_serve(
    data: Any, documents: Documents, place: Place = (), around: Mapping[str, Any] = {}
) -> Iterator[PlatformContainer]:
    if at(data, "model_loading_config"):
        yield ray_serve(data, place, around)
    elif files := [each for each in listed(at(data, "llm_configs")) if isinstance(each, str)]:
        raise BadInput(f"its llm_configs are in other files. Import one of them: {', '.join(files)}.")
    elif isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            is_embedded = key == "serveConfigV2" and isinstance(inner, str)  # in a RayService
            yield from _ray_serve(
                parse_document(inner, str(key)).data if is_embedded else inner,
                documents,
                (*place, key),
                {**around, **_ray_variables(data)},
            )


def _skypilot(data: Any, _: Documents) -> Iterator[PlatformContainer]:
    if isinstance(script := data.get("run"), str) and data.keys() & {"envs", "resources", "setup"}:
        wanted = at(data, "resources", "accelerators")
        kinds = (
            [f"{kind}:{n}" if n else kind for kind, n in wanted.items()]
            if isinstance(wanted, dict)
            else wanted
        )
        counts = {str(each).partition(":")[2] or "1" for each in listed(kinds)}
        count = counts.pop() if len(counts) == 1 else None
        given = f"SKYPILOT_NUM_GPUS_PER_NODE={count}; " * bool(count)
        given += f"SKYPILOT_NUM_NODES={data.get('num_nodes') or 1}; SKYPILOT_NODE_RANK=0; "
        variables = {
            **_mapping(data.get("envs"), "envs"),
            **dict.fromkeys(_mapping(data.get("secrets"), "secrets")),
        }
        env = [{"name": name, "value": value} for name, value in variables.items()]
        image = str(at(data, "resources", "image_id") or "").partition("docker:")[2]
        container = {"name": "", "image": image, "command": ["bash", "-c", given + script], "env": env}
        notes = ["Its `setup` is not run. Name the vLLM that it installs in engine.install."] * (
            "setup" in data
        )
        yield PlatformContainer(("run",), container, devices=count, notes=notes, nodes=data.get("num_nodes"))


_PLATFORMS: list[Callable[[Any, Documents], Iterator[PlatformContainer]]] = [
    _production_stack,
    _vllm_runtime,
    _llm_d,
    _kserve,
    _kserve_llm,
    _ray_serve,
    _skypilot,
]
