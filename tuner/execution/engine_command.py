"""The command that serves a launch's config, with the address, paths and cache that its runtime gives."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from tuner.core.config import Config
from tuner.engines.command import (
    command_groups,
    inherited_environment,
    quiet_environment,
    secrets_as_variables,
)
from tuner.engines.named_files import files_named, other_models, with_paths
from tuner.engines.registry import ENGINES
from tuner.execution.checkpoints_inside import fetch_first
from tuner.execution.request import LaunchRequest
from tuner.models.hub_cache import hub_cache_holding, with_hub_references
from tuner.runtimes.runtime import Address, Claim, Command, Runtime

# Variables that name a folder for what a library compiles, with that folder's name in the launch's cache.
_LIBRARY_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    # In a shared folder, a launch waits in silence for another's lock, and is taken to have hung.
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
# Always the same, since a variable may be part of the key under which compiled graphs are kept.
_NO_LIMIT_S = str(7 * 24 * 3600)
_OWN_KEY = "TRIAL_API_KEY"
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME")


def local_config(
    request: LaunchRequest, runtime: Runtime, claim: Claim, environ: Mapping[str, str]
) -> Config:
    """With this node's paths and port, and with references in place of secrets. `environ` is the user's."""
    kind = request.build.kind
    config = Config(flags=_flags(request, runtime, claim.address), env=_variables(request, runtime, claim))
    if runtime.is_isolated:
        config = secrets_as_variables(kind, config)
    else:
        config = Config(flags=config.flags, env=_with_node_folders(config.env, request, environ))
    if request.rank:
        config = ENGINES[kind].ranks.config_of(config, request.rank)
        users = {**environ, **request.serving_env, **request.config.env}
        network = cluster_environment(kind, claim.address, users)
    else:
        network = _single_node_environment(kind, claim.address)
    return Config(flags=config.flags, env=config.env | network)


def command_for(request: LaunchRequest, runtime: Runtime, config: Config) -> Command:
    """`config` is the local one."""
    engine = ENGINES[request.build.kind]
    model = runtime.path_inside(request.checkpoint.path)
    others = [with_hub_references(path) for path in request.other_models.values()]
    return Command(
        argv=list(chain(*command_groups(engine.name, request.build.start, model, config.flags))),
        env=config.env,
        referenced=request.referenced,
        reads=[request.checkpoint.path, *others],
        fetch_first=fetch_first(request.build, _models_loaded(request)),
        named_files=files_named(request.config.flags),
        binds_cores=any(engine.flags[name].binds_cores for name, value in config.flags.items() if value),
        binds_numa_nodes=request.binds_numa_nodes,
        vital_processes=engine.monitor.vital_processes,
    )


def with_a_key_of_its_own(request: LaunchRequest) -> LaunchRequest:
    """In place of the user's, so that the engine answers this launch alone."""
    variable = ENGINES[request.build.kind].command_line.key_variable
    flags = {name: value for name, value in request.config.flags.items() if name != "api-key"}
    config = Config(flags=flags, env=request.config.env | {variable: f"${{{_OWN_KEY}}}"})
    return replace(request, config=config, referenced=request.referenced | {_OWN_KEY: secrets.token_hex(24)})


def _models_loaded(request: LaunchRequest) -> dict[str, bool]:
    """By its path, whether the weights of each are loaded too."""
    table, flags = ENGINES[request.build.kind].flags, request.config.flags
    names = [*other_models(table, flags), request.checkpoint.verifier]
    tokenizer = table.value_for("tokenizer", flags)
    paths = {path: name != tokenizer for name, path in request.other_models.items() if name in names}
    return paths | {request.checkpoint.path: table.has_real_weights(request.config)}


def cluster_environment(kind: str, address: Address, users: Mapping[str, str]) -> dict[str, str]:
    """Lets ranks reach each other. The user may have chosen a faster interface."""
    quiet = quiet_environment(kind, address.peer_host)
    env = {name: value for name, value in quiet.items() if name not in _INTERFACE_VARIABLES}
    for name in _INTERFACE_VARIABLES:
        if interface := users.get(name) or address.peer_interface:
            env[name] = interface
    return env


def _single_node_environment(kind: str, address: Address) -> dict[str, str]:
    """The runtime's interface outranks the user's, which would open ports to other machines."""
    env = quiet_environment(kind, address.peer_host)
    if address.peer_interface:
        env |= {name: address.peer_interface for name in _INTERFACE_VARIABLES if name in env}
    return env


def with_paths_inside(
    flags: Mapping[str, Any], other_models: Mapping[str, str], runtime: Runtime
) -> dict[str, Any]:
    """With each repository and file that a flag names, as the engine finds it."""

    def path_inside(name: str) -> str:
        path = other_models.get(name, name)
        return runtime.path_inside(path) if os.path.isabs(path) and os.path.exists(path) else path

    return with_paths(flags, path_inside)


def _flags(request: LaunchRequest, runtime: Runtime, address: Address) -> dict[str, object]:
    known = ENGINES[request.build.kind].flags
    named = {flag.name: request.model for flag in known if flag.role == "served_name"}
    own = with_paths_inside(request.config.flags, request.other_models, runtime)
    return {**named, **own, "host": address.host, "port": address.port}


def _variables(request: LaunchRequest, runtime: Runtime, claim: Claim) -> dict[str, str]:
    engine = ENGINES[request.build.kind]
    env = {}
    if engine.command_line.startup_limit:  # the launch's own timeout is the one that counts
        name, _ = engine.command_line.startup_limit
        env[name] = _NO_LIMIT_S
    env |= request.config.env
    for name, subfolder in {**engine.variables.compile_caches, **_LIBRARY_CACHES}.items():
        env[name] = os.path.join(claim.cache_folder, subfolder)
    if verifier := request.other_models.get(request.checkpoint.verifier or ""):
        env |= hub_cache_holding(runtime.path_inside(verifier))
    return env


def _with_node_folders(
    env: dict[str, str], request: LaunchRequest, environ: Mapping[str, str]
) -> dict[str, str]:
    """For an engine that sees the node's own files."""
    env = _downloaded_kernels(environ) | env
    if request.build.tools:
        path = (inherited_environment(request.build.kind, environ) | env).get("PATH", os.defpath)
        env["PATH"] = os.pathsep.join([request.build.tools, path])
    return env


def _downloaded_kernels(environ: Mapping[str, str]) -> dict[str, str]:
    """FlashInfer keeps these in its workspace, where a trial would no longer find them."""
    base = environ.get("FLASHINFER_WORKSPACE_BASE") or environ.get("HOME", "/")
    folder = environ.get("FLASHINFER_CUBIN_DIR") or os.path.join(base, ".cache/flashinfer/cubins")
    return {"FLASHINFER_CUBIN_DIR": folder} if os.path.isdir(folder) else {}
