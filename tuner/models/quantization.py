"""How many bits a weight of each matrix takes, by a checkpoint's quantization_config."""

import contextlib
import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from tuner.core.shape import WeightFormat
from tuner.models.config import ModelConfig, items, section, text_config, whole

UNQUANTIZED = 16
_USUAL_GROUP = 128
_LISTS_OF_EXEMPTIONS = (
    "ignore",
    "ignored_layers",
    "modules_to_not_convert",
    "exclude_modules",
    "exclude",
    "llm_int8_skip_modules",
)
_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "backbone.")
# Other names for the parts of a layer, in other families or once an engine has fused them.
_SYNONYMS = {
    r"(?<=\d\.)mlp\.": ("feed_forward.", "block_sparse_moe.", "mixer."),
    r"(?<=\d\.)(?:self_attn|mamba)\.": ("mixer.",),
    r"shared_experts": ("shared_expert",),
    r"in_proj_(?:qkv|z)": ("in_proj_qkvz",),
}


class Quantization:
    def __init__(self, text: ModelConfig) -> None:
        self._settings = settings = section(text, "quantization_config")
        has_one = isinstance(text.get("quantization_config"), dict)
        self.method = str(settings.get("quant_method") or "unknown").lower() if has_one else None
        groups = [each for each in section(settings, "config_groups").values() if isinstance(each, dict)]
        self._groups = [
            (_Names(items(each, "targets") or ["Linear"]), self._bits(section(each, "weights")))
            for each in groups
        ]
        self._by_name = {_inner(name): each for name, each in section(settings, "quantized_layers").items()}
        skipped = [
            pattern.removeprefix("-:") for pattern in section(settings, "dynamic") if pattern.startswith("-:")
        ]
        listed = [each for key in _LISTS_OF_EXEMPTIONS for each in items(settings, key)]
        self._exempt = _Names([*listed, *(f"re:{each}" for each in skipped)])
        cache = f"{settings.get('kv_cache_scheme')} {settings.get('kv_cache_quant_algo')}".lower()
        self.has_fp8_cache = str(self.method).startswith("modelopt") and bool(
            re.search("'num_bits': 8|fp8", cache)
        )
        self.block = next(
            (each for each in items(settings, "weight_block_size") if type(each) is int and each > 0), 0
        )
        self._has_fp4_experts = text.get("expert_dtype") == "fp4"
        self.bits = (self._groups[0][1] if groups else None) or self._bits(settings)  # of most weights

    def bits_of(self, name: str) -> float:
        """`name` begins at `layers.`, or is `lm_head`. It includes the weight's share of the scales."""
        is_expert = ".experts." in name
        if is_expert and self._has_fp4_experts:
            return 4.25
        if name in self._exempt or name.endswith(".gate") or (self.method == "mxfp4" and not is_expert):
            return UNQUANTIZED
        if own := self._own_settings(name):
            return self._bits(own if isinstance(own, dict) else {}) or UNQUANTIZED
        if named := next((bits for targets, bits in self._groups if name in targets), None):
            return named
        if name == "lm_head":  # which stays as it is unless it is named
            is_named = self._settings.get("lm_head") is True
            return self.bits if is_named and self.bits else UNQUANTIZED
        if self._groups or self._by_name:
            return next((bits for targets, bits in self._groups if targets.has_classes), None) or UNQUANTIZED
        return self.bits or UNQUANTIZED

    def _own_settings(self, name: str) -> object:
        """Those that the checkpoint lists for this very matrix, or for all of its layer's experts."""
        ancestors = [re.sub(r"\.0\.\w+$", "", each) for each in _spellings(name)]
        listed = (each for each in (*_spellings(name), *ancestors) if each in self._by_name)
        return next((self._by_name[each] for each in listed), None)

    def _bits(self, weights: ModelConfig) -> float | None:
        own = f"{self.method} {weights.get('quant_algo', self._settings.get('quant_algo'))}".lower()
        bits = whole(weights, "bits", "num_bits", "w_bit") or _implied_bits(own, weights)
        if not bits:
            return None
        group = whole(weights, "group_size", "q_group_size")
        if bits == 4 and ("fp4" in own or weights.get("type") == "float"):  # a byte of scale for each group
            return 4 + 8 / (group or (32 if "mx" in own else 16))
        if not group and bits >= 8:
            return bits
        return bits + (16 + bits) / (group or _USUAL_GROUP)  # a scale and a zero point


def _implied_bits(method: str, weights: ModelConfig) -> int:
    if "fp4" in method or weights.get("load_in_4bit"):
        return 4
    return 8 if "8" in method or weights.get("load_in_8bit") else 0


class _Names:
    """Whole names, their ends or parts, globs, and regular expressions behind `re:`."""

    def __init__(self, patterns: Iterable[object]) -> None:
        texts = [each for each in patterns if isinstance(each, str)]
        self.has_classes = any(re.fullmatch(r"[A-Z]\w+", each) for each in texts)  # such as Linear
        self._parts, self._patterns = set[str](), list[re.Pattern[str]]()
        for text in texts:
            with contextlib.suppress(re.error):
                if text.startswith("re:"):
                    self._patterns.append(re.compile(text[3:]))
                elif "*" in text:
                    self._patterns.append(re.compile(fnmatch.translate(text).replace(r"\Z", r"(?:\.|$)")))
                else:
                    self._parts.add(_inner(text).strip("."))

    def __contains__(self, name: str) -> bool:
        for spelling in _spellings(name):
            parts = spelling.split(".")
            if any(".".join(parts[a:b]) in self._parts for b in range(len(parts) + 1) for a in range(b)):
                return True
            whole_names = [prefix + spelling for prefix in ("", "language_model.", *_PREFIXES)]
            if any(pattern.match(each) for pattern in self._patterns for each in whole_names):
                return True
        return False


def _inner(name: str) -> str:
    return re.sub(r"^(?:(?:model|language_model|backbone)\.)+", "", name)


@lru_cache(maxsize=4096)
def _spellings(name: str) -> list[str]:
    spellings = [name]
    for part, others in _SYNONYMS.items():
        spellings += [
            re.sub(part, other, each) for each in spellings for other in others if re.search(part, each)
        ]
    return spellings


def weight_format(config: ModelConfig) -> WeightFormat | None:
    """None where it is not quantized, or in some other way."""
    text = text_config(config)
    found = Quantization(text)
    if not found.bits or found.method in ("bitsandbytes", "gguf", "mlx", "unknown"):
        return None
    is_float = re.search(r"fp[48]|'float'", str(text["quantization_config"]).lower())
    formats: dict[int, WeightFormat] = {4: "fp4", 8: "fp8"} if is_float else {4: "int4", 8: "int8"}
    return formats.get(4 if 4 <= found.bits < 6 else int(found.bits))
