"""Brings a study's checkpoints onto its nodes."""

import re
from typing import Any

from tuner.core import secrets
from tuner.core.config import Config
from tuner.core.errors import ModelUnavailable
from tuner.core.flags import CHECKPOINT
from tuner.engines.build import Build
from tuner.engines.command import secrets_as_variables
from tuner.engines.named_files import other_models, revision_of
from tuner.engines.registry import ENGINES, modelscope_switches, uses_modelscope
from tuner.execution.checkpoints_inside import Fetcher
from tuner.execution.images import resolved_container
from tuner.execution.nodes import Node
from tuner.models.checkpoint import Checkpoint
from tuner.models.hub_cache import CACHES_IN_IMAGES
from tuner.models.wanted import Relatives, Wanted, is_path
from tuner.spec.container import ContainerSection
from tuner.spec.domains import extremes
from tuner.spec.schema import EngineSection, Spec
from tuner.study.plan import Downloads
from tuner.study.preparation.each_node import EachNode


def download_to(
    each_node: EachNode,
    nodes: list[Node],
    spec: Spec,
    model: str,
    config: Config,
    wanted: Wanted,
    fetch: Fetcher,
) -> dict[Node, Downloads]:
    """A node that lacks anything is left out. An alternative that no node can get is, too."""
    by_node = {
        node: Downloads(found) for node, found in _fetch_alike(each_node, nodes, wanted, fetch).items()
    }
    for name in alternatives_of(spec, model):
        alternative = wanted.model_copy(update={"model": spec.engine.path_on_host(name), "revision": None})
        for node, checkpoint in _fetch_optional(each_node, by_node, alternative, fetch).items():
            by_node[node].alternatives[name] = checkpoint
    verifier = next(iter(by_node.values())).checkpoint.verifier
    for name, other in _named_models(spec, config, wanted, verifier).items():
        found = each_node.run(list(by_node), fetch, other)
        by_node = {node: by_node[node] for node in found}
        for node, checkpoint in found.items():
            by_node[node].other_models[name] = checkpoint.path
    return by_node


def _named_models(spec: Spec, config: Config, wanted: Wanted, verifier: str | None) -> dict[str, Wanted]:
    """The tokenizers, drafts and adapters that any config may name, and the model's `verifier`."""
    table, settings = ENGINES[spec.engine.kind].flags, _all_settings(spec, config)
    names = [name for flags in settings for name in other_models(table, flags)]
    if verifier:
        names.append(verifier)
    found = {}
    for name in names:
        is_tokenizer = any(table.value_for("tokenizer", flags) == name for flags in settings)
        revisions = (revision_of(table, name, config.flags | flags) for flags in settings)
        found[name] = wanted.model_copy(
            update={
                "model": spec.engine.path_on_host(name),
                "revision": next(filter(None, revisions), None),
                "weights": not is_tokenizer,
                "config": not is_tokenizer,
                "tokenizer": is_tokenizer or name == verifier,
                "gguf": False,
            }
        )
    return found


def _all_settings(spec: Spec, config: Config) -> list[dict[str, Any]]:
    settings = [config.flags, spec.origin.committed_flags]
    if spec.search:
        settings += [each.flags for each in spec.search.tries]
        settings += [
            {name: value} for name, domain in spec.search.flags.items() for value in extremes(domain)
        ]
    return settings


def add_relatives(
    each_node: EachNode, by_node: dict[Node, Downloads], found: Relatives, wanted: Wanted, fetch: Fetcher
) -> None:
    for name in found.siblings:
        sibling = wanted.model_copy(update={"model": name, "revision": None})
        for node, checkpoint in _fetch_optional(each_node, by_node, sibling, fetch).items():
            by_node[node].alternatives[name] = checkpoint
    for name in found.drafts:
        draft = wanted.model_copy(update={"model": name, "revision": None, "tokenizer": False})
        for node, checkpoint in _fetch_optional(each_node, by_node, draft, fetch).items():
            by_node[node].drafts[name] = checkpoint
            by_node[node].other_models.setdefault(name, checkpoint.path)


def alternatives_of(spec: Spec, model: str) -> list[str]:
    """Those that the spec lists or, in a retune, the one that was found on the hub and committed."""
    listed = spec.search.model if spec.search else []
    if not listed and spec.allow_lossy and CHECKPOINT in spec.origin.committed_flags:
        listed = [spec.origin.committed_flags[CHECKPOINT]]
    return [name for name in listed if name != model]


def _fetch_optional(
    each_node: EachNode, by_node: dict[Node, Downloads], wanted: Wanted, fetch: Fetcher
) -> dict[Node, Checkpoint]:
    """Empty if no node can get it. Otherwise the nodes that can't are taken out of `by_node`."""
    try:
        found = _fetch_alike(each_node, list(by_node), wanted, fetch)
    except ModelUnavailable as error:
        each_node.progress.warning(f"the checkpoint {wanted.model} is not searched: {error}")
        return {}
    for node in by_node.keys() - found.keys():
        del by_node[node]
    return found


def _fetch_alike(
    each_node: EachNode, nodes: list[Node], wanted: Wanted, fetch: Fetcher
) -> dict[Node, Checkpoint]:
    """The first node that has the model settles its revision, and the others fetch that one."""
    is_folder = is_path(wanted.model)
    found = each_node.run(nodes if is_folder else nodes[:1], fetch, wanted)
    first, checkpoint = next(iter(found.items()))
    if not is_folder and len(nodes) > 1:
        if checkpoint.source == "huggingface":
            wanted = wanted.model_copy(update={"revision": checkpoint.revision})
        found |= each_node.run(nodes[1:], fetch, wanted, need_one=False)
    revisions = {node: each.revision for node, each in found.items()}
    return {node: found[node] for node in each_node.agreeing(first, revisions, f"copy of {wanted.model}")}


def fetcher_for(
    build: Build, host_env: dict[str, str], config: Config, referenced: dict[str, str]
) -> Fetcher:
    return Fetcher(build, host_env, secrets_as_variables(build.kind, config).env, referenced)


def with_models_inside(build: Build, downloads: Downloads, model: str) -> Build:
    """So that an export mounts nothing of the host in their place."""
    found = {model: downloads.checkpoint, **downloads.alternatives}
    inside = [name for name, each in found.items() if each.is_inside and each.source == "folder"]
    if not (build.image and inside):
        return build
    return build.model_copy(update={"image": build.image.model_copy(update={"models_inside": inside})})


def wanted_for(
    engine: EngineSection, model: str, config: Config, referenced: dict[str, str]
) -> tuple[Wanted, dict[str, str]]:
    flags, env = secrets.resolve([config.flags, config.env], referenced)
    table = ENGINES[engine.kind].flags
    download_dir = table.value_for("download_dir", flags)
    if engine.image:
        container = resolved_container(engine, referenced)
        env = _as_on_the_host(env, container)
        download_dir = download_dir if container.is_pod else container.path_outside(download_dir or "")
    if isinstance(flags.get("hf-token"), str):
        env["HF_TOKEN"] = flags["hf-token"]
    env = {
        name: value for name, value in env.items() if not secrets.references(value)
    }  # only a Pod has those
    wanted = Wanted(
        model=engine.path_on_host(model),
        revision=table.value_for("revision", flags),
        download_dir=download_dir,
        modelscope=uses_modelscope(env),
        weights=table.has_real_weights(Config(flags=flags)),
        tokenizer=table.named_for("tokenizer") not in flags,
        gguf=ENGINES[engine.kind].command_line.loads_gguf,
        gguf_engine=next(each.name for each in ENGINES.values() if each.command_line.loads_gguf),
    )
    return wanted, env


def _as_on_the_host(env: dict[str, str], container: ContainerSection) -> dict[str, str]:
    """The model is fetched outside the container, into the cache that its volumes show it, if they do."""
    inside = CACHES_IN_IMAGES | {
        name: value for name, value in env.items() if name.endswith(("_HOME", "_CACHE"))
    }
    caches = {name: path for name in inside if (path := container.path_outside(inside[name]))}
    of_hubs = re.compile(r"(HF|MODELSCOPE)_|\w+_proxy$", re.IGNORECASE)
    own = {name: value for name, value in env.items() if name not in inside} | caches
    return {
        name: value for name, value in own.items() if of_hubs.match(name) or name in modelscope_switches()
    }
