"""A checkpoint on a node's disk."""

import contextlib
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from tuner.core.files import GIB
from tuner.core.record import Record
from tuner.core.shape import Shape, WeightFormat
from tuner.core.traffic import Api
from tuner.models import gguf
from tuner.models.config import EXPERTS, HEADS, text_config, whole
from tuner.models.files import read_json, sampled_digest, weight_files
from tuner.models.quantization import weight_format
from tuner.models.shape import shape_of
from tuner.models.tensors import Tensors, merged, tensors_in

Source = Literal["folder", "huggingface", "modelscope"]
_INDEX = "model.safetensors.index.json"
_MODELOPT, _ASCEND = "hf_quant_config.json", "quant_model_description.json"
CONFIG_FILES = ["config.json", "modules.json", "sentence_bert_config.json", _MODELOPT, _ASCEND, _INDEX]
_MTP_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules")
_LACKS_MTP = "lacks the MTP layers that it states"
_HAS_MODULES = "has modules.json"
_ENCODERS = re.compile(r"bert|^(mpnet|electra|new|gte)$")


class Checkpoint(Record):
    source: Source
    path: str
    revision: str  # the hub's commit, or a digest of the files
    weights_gib: float
    family: str = ""  # its config's `model_type`
    vocabulary: int | None = None
    context: int | None = None
    attention_heads: int | None = None
    experts: int | None = None
    rope_theta: float | None = None
    shape: Shape | None = None
    weight_format: WeightFormat | None = None
    mtp_layers: int = 0  # which predict several tokens at once
    verifier: str | None = None  # the model that a speculator is served with
    draft_method: Literal["eagle", "eagle3"] | None = None  # if it is a draft model
    drafts_for: tuple[int, int] | None = None  # a model of this hidden size and vocabulary
    pooling: Api | None = None  # what it is for, if it does not generate
    config_json: dict[str, Any] | None = None  # of one that was only looked at, and so has no path
    is_encoder: bool = False  # it reads a whole text at once, and so keeps no KV cache
    # A run finds these afresh, so they are not stored.
    is_inside: bool = Field(default=False, exclude=True)  # its path is a container's, and not the host's
    is_kept: bool = Field(default=True, exclude=True)  # False where each launch downloads it again

    @property
    def has_known_shape(self) -> bool:
        return self.shape is not None and self.shape.is_known_family


def describe(path: Path, source: Source, revision: str | None = None) -> Checkpoint:
    if path.is_dir():
        names = weight_files(p.name for p in sorted(path.iterdir()) if p.is_file())
        weights, config = [path / name for name in names], read_config(path)
    else:
        weights, config = gguf.shards_of(path), gguf.config_in(path)
    revision = revision or sampled_digest([*weights, *path.glob("config.json")])
    shards = {int(found[1]) for file in weights if (found := re.search(r"-of-(\d+)\.", file.name))}
    has_every_shard = len(weights) >= max(shards, default=0)
    # The size of some shards would pass for that of a smaller model.
    size = max(sum(file.stat().st_size for file in weights) if has_every_shard else 0, _indexed_size(path))
    is_whole = has_every_shard and not _indexed_size(path)
    tensors = merged(map(tensors_in, weights)) if is_whole else {}
    return from_config(config, size, source=source, path=str(path), revision=revision, tensors=tensors)


def read_config(folder: Path) -> dict[str, Any]:
    """With what the model's other files say of it, which engines follow."""
    config = read_json(folder / "config.json")
    if config and not text_config(config).get("quantization_config") and (apart := _quantization_in(folder)):
        config["quantization_config"] = apart
    if _lacks_mtp_weights(folder, text_config(config)):
        config[_LACKS_MTP] = True
    if longest := whole(read_json(folder / "sentence_bert_config.json"), "max_seq_length"):
        config["max_position_embeddings"] = longest
    return config | {_HAS_MODULES: True} if (folder / "modules.json").exists() else config


def _quantization_in(folder: Path) -> dict[str, Any]:
    if isinstance(modelopt := read_json(folder / _MODELOPT).get("quantization"), dict):
        return modelopt | {"quant_method": "modelopt"}
    widths = re.findall(r"W([48])A", " ".join(map(str, read_json(folder / _ASCEND).values())))
    return {"quant_method": "ascend", "bits": int(min(widths))} if widths else {}


def _lacks_mtp_weights(folder: Path, text: dict[str, Any]) -> bool:
    """Fine-tunes and quantized copies often keep the key, and drop the layers."""
    tensors = read_json(folder / _INDEX).get("weight_map") if whole(text, *_MTP_KEYS) else None
    of_mtp = re.compile(rf"mtp|nextn|layers\.{whole(text, 'num_hidden_layers')}\.")
    return isinstance(tensors, dict) and not any(map(of_mtp.search, tensors))


def from_config(
    config: dict[str, Any],
    size_bytes: int,
    *,
    source: Source,
    path: str,
    revision: str,
    tensors: Tensors | None = None,
) -> Checkpoint:
    text = text_config(config)
    theta = text.get("rope_theta") or _rope(text).get("rope_theta")
    return Checkpoint(
        source=source,
        path=path,
        revision=revision,
        weights_gib=round(size_bytes / GIB, 3),
        family=str(config.get("model_type") or ""),
        vocabulary=whole(text, "vocab_size") or None,
        context=_context(text),
        attention_heads=whole(text, *HEADS) or None,
        experts=whole(text, *EXPERTS) or None,
        rope_theta=theta if isinstance(theta, int | float) else None,
        shape=shape_of(config, tensors),
        weight_format=weight_format(config),
        mtp_layers=0 if config.get(_LACKS_MTP) else whole(text, *_MTP_KEYS),
        verifier=_verifier(config),
        draft_method=_draft_method(config),
        drafts_for=_drafts_for(config) if _draft_method(config) else None,
        pooling=_pooling(config),
        is_encoder=_is_encoder(config),
    )


def _rope(text: dict[str, Any]) -> dict[str, Any]:
    rope = text.get("rope_scaling") or text.get("rope_parameters") or {}
    return rope if isinstance(rope, dict) else {"factor": None}


def _context(text: dict[str, Any]) -> int | None:
    """None where scaled positions reach past the stated limit, by rules that only the engine knows."""
    stated, rope = whole(text, "max_position_embeddings", "n_positions"), _rope(text)
    if "factor" not in rope or rope.get("rope_type") == "llama3" or "gemma3" in str(text.get("model_type")):
        return stated or None
    original, factor = whole(rope, "original_max_position_embeddings"), rope["factor"]
    includes_the_scaling = isinstance(factor, int | float) and original * factor == stated
    return stated if stated and includes_the_scaling else None


def _is_encoder(config: dict[str, Any]) -> bool:
    return bool(_ENCODERS.search(str(config.get("model_type")))) and not config.get("is_decoder")


def _pooling(config: dict[str, Any]) -> Api | None:
    if "ForSequenceClassification" in str(config.get("architectures")):
        return "rerank"
    return "embeddings" if config.get(_HAS_MODULES) or _is_encoder(config) else None


def _verifier(config: dict[str, Any]) -> str | None:
    with contextlib.suppress(KeyError, TypeError):
        return str(config["speculators_config"]["verifier"]["name_or_path"])
    return None


def _draft_method(config: dict[str, Any]) -> Literal["eagle", "eagle3"] | None:
    stated = f"{config.get('architectures')} {config.get('speculators_model_type')}".lower()
    # Early EAGLE-3 drafts call themselves Llama, and show only by their smaller vocabulary.
    if "eagle3" in stated or "draft_vocab_size" in config:
        return "eagle3"
    return "eagle" if "eagle" in stated else None


def _drafts_for(config: dict[str, Any]) -> tuple[int, int]:
    layer = config.get("transformer_layer_config")
    stated = text_config(config) | (layer if isinstance(layer, dict) else {})
    return whole(stated, "target_hidden_size", "hidden_size"), whole(stated, "vocab_size")


def _indexed_size(folder: Path) -> int:
    """The index states it, even while shards are missing."""
    index = read_json(folder / _INDEX)
    size = index["metadata"].get("total_size") if isinstance(index.get("metadata"), dict) else None
    shards = index["weight_map"].values() if isinstance(index.get("weight_map"), dict) else ()
    is_whole = bool(shards) and all((folder / name).exists() for name in set(map(str, shards)))
    return int(size) if isinstance(size, int | float) and 0 < size < 2**60 and not is_whole else 0
