"""Brings a study's checkpoints onto its nodes."""

from tuner.commands.preparation.each_node import EachNode
from tuner.core import secrets
from tuner.core.errors import ModelUnavailable
from tuner.core.records import Config
from tuner.engines.launching import other_models
from tuner.engines.registry import ENGINES
from tuner.execution.fetching import fetch
from tuner.execution.nodes import Node
from tuner.models.checkpoint import Checkpoint
from tuner.models.wanted import Wanted, is_path
from tuner.spec.domains import extremes
from tuner.spec.schema import Spec
from tuner.study.plan import Downloads


def download_to(
    each_node: EachNode, nodes: list[Node], spec: Spec, model: str, config: Config, referenced: dict[str, str]
) -> dict[Node, Downloads]:
    """A node that lacks anything is left out. An alternative that no node can get is, too."""
    wanted, env = wanted_for(spec.engine.kind, model, config, referenced)
    by_node = {node: Downloads(found) for node, found in _fetch_alike(each_node, nodes, wanted, env).items()}
    for name in alternatives_of(spec, model):
        alternative = wanted.model_copy(update={"model": name, "revision": None})
        try:
            found = _fetch_alike(each_node, list(by_node), alternative, env)
        except ModelUnavailable as error:
            each_node.progress.warning(f"the checkpoint {name} is not searched: {error}")
            continue
        by_node = {node: by_node[node] for node in found}
        for node, checkpoint in found.items():
            by_node[node].alternatives[name] = checkpoint
    searched = spec.search.flags if spec.search else {}
    settings = [config.flags, *({name: v} for name, domain in searched.items() for v in extremes(domain))]
    for name in dict.fromkeys(name for flags in settings for name in other_models(flags)):
        is_tokenizer = any(flags.get("tokenizer") == name for flags in settings)
        revision = config.flags.get("tokenizer-revision") if is_tokenizer else None
        parts = {"weights": not is_tokenizer, "tokenizer": is_tokenizer, "gguf": False}
        other = wanted.model_copy(update={"model": name, "revision": revision, **parts})
        found = each_node.run(list(by_node), fetch, other, env)
        by_node = {node: by_node[node] for node in found}
        for node, checkpoint in found.items():
            by_node[node].other_models[name] = checkpoint.path
    return by_node


def alternatives_of(spec: Spec, model: str) -> list[str]:
    return [name for name in (spec.search.model if spec.search else []) if name != model]


def _fetch_alike(
    each_node: EachNode, nodes: list[Node], wanted: Wanted, env: dict[str, str]
) -> dict[Node, Checkpoint]:
    """The first node that has the model settles its revision, and the others fetch that one."""
    is_folder = is_path(wanted.model)
    found = each_node.run(nodes if is_folder else nodes[:1], fetch, wanted, env)
    first, checkpoint = next(iter(found.items()))
    if not is_folder and len(nodes) > 1:
        if checkpoint.source == "huggingface":
            wanted = wanted.model_copy(update={"revision": checkpoint.revision})
        found |= each_node.run(nodes[1:], fetch, wanted, env, need_one=False)
    revisions = {node: each.revision for node, each in found.items()}
    return {node: found[node] for node in each_node.agreeing(first, revisions, f"copy of {wanted.model}")}


def wanted_for(
    engine: str, model: str, config: Config, referenced: dict[str, str]
) -> tuple[Wanted, dict[str, str]]:
    flags, env = secrets.resolve([config.flags, config.env], referenced)
    if isinstance(flags.get("hf-token"), str):
        env["HF_TOKEN"] = flags["hf-token"]
    wanted = Wanted(
        model=model,
        revision=flags.get("revision"),
        download_dir=flags.get("download-dir"),
        modelscope=env.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true"),
        weights=flags.get("load-format") != "dummy",
        tokenizer="tokenizer" not in flags,
        gguf=ENGINES[engine].command_line.loads_gguf,
        gguf_engine=next(each.name for each in ENGINES.values() if each.command_line.loads_gguf),
    )
    return wanted, env
