"""Looks on Hugging Face for a model's quantized siblings and its EAGLE drafts. It runs as a process."""

import os
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

from tuner.core.shape import WeightFormat
from tuner.models.busy_hub import HubBusy, patiently, take_over_from_hugging_face
from tuner.models.checkpoint import Checkpoint
from tuner.models.hubs import from_hugging_face
from tuner.models.wanted import RESULT, Relatives, Sought

_USUAL_ENDINGS = {"fp8": "FP8", "fp4": "NVFP4", "int4": "AWQ GPTQ-Int4", "int8": "W8A8"}
_USUAL_DRAFTS = ("{}-speculator.eagle3", "{}-Eagle3", "{}_eagle3", "EAGLE3-{}")
_OF_OTHER_ENGINES = re.compile(r"gguf|mlx|onnx|bnb|exl[23]|openvino", re.IGNORECASE)
_DRAFT_WORDS = re.compile(r"[\W_]*(speculator|eagle-?3?|draft)", re.IGNORECASE)
_MARKS = (
    r"(nv|mx)?fp[48]|awq|gptq|int[48]|w\d+a\d+|quantized|dynamic|block|speculator|eagle3?"  # after its name
)
_SAME_SHAPES = (
    "layers",
    "hidden",
    "heads",
    "kv_heads",
    "head_size",
    "latent",
    "vocabulary",
    "expert_parameters",
)
# Each is a download, and a launch or more.
_MOST_SIBLINGS, _MOST_DRAFTS = 2, 1
_MOST_LISTED, _MOST_READ, _MOST_NAMED = 100, 12, 3
_LARGEST_SHARE = 0.8  # of the model's own size
_LEAST_STEP_S = 2.0  # enough to read the cache
_STEP_SHARE = 0.4  # of the search's time, so that a step which hangs leaves some for the others
Answer = TypeVar("Answer")


class _Search:
    def __init__(self, sought: Sought) -> None:
        self.notes: list[str] = []
        self._sought = sought
        self._model = sought.wanted.model
        self._deadline = time.monotonic() + sought.limit_s
        spelled, errors = self._ask([self._model], lambda name: hub.HfApi().model_info(name, timeout=10).id)
        self._has_hub = self._has_listings = not errors
        for error in errors.values():
            self._note(f"{sought.subject} were not looked for", error, "Only the cache was read.")
        self._model = spelled.get(self._model) or self._model
        own, _, self._name = self._model.rpartition("/")
        self._publishers = [own, *sought.publishers]

    def siblings(self) -> dict[str, Checkpoint]:
        """The likeliest of each format."""
        formats = self._sought.formats
        usual = [f"{self._name}-{ending}" for each in formats for ending in _USUAL_ENDINGS[each].split()]
        listed = self._listed("Quantized copies", filter=f"base_model:quantized:{self._model}")
        read = self._read(
            [name for name in listed if not _OF_OTHER_ENGINES.search(name)], usual, "Quantized copies"
        )
        fitting = [(name, each) for name, each in read.items() if each.weight_format in formats]
        same = [(name, each) for name, each in fitting if self._is_kept(name, self._unlike_the_model(each))]
        likeliest: dict[WeightFormat | None, tuple[str, Checkpoint]] = {}
        for name, each in same:
            likeliest.setdefault(each.weight_format, (name, each))
        return dict([likeliest[each] for each in formats if each in likeliest][:_MOST_SIBLINGS])

    def drafts(self) -> dict[str, Checkpoint]:
        """The hub has no relation for drafts, so they are known by their names."""
        listed = [
            name for name in self._listed("Drafts", search=f"{self._name} eagle") if "eagle" in name.lower()
        ]
        read = self._read(listed, [pattern.format(self._name) for pattern in _USUAL_DRAFTS], "Drafts")
        named = {
            name: each for name, each in read.items() if each.draft_method and self._is_its_draft(name, each)
        }
        kept = [(name, each) for name, each in named.items() if self._is_kept(name, self._unfit_draft(each))]
        return dict(kept[:_MOST_DRAFTS])

    def _unfit_draft(self, draft: Checkpoint) -> str:
        shape = self._sought.checkpoint.shape
        sizes = (shape.hidden, shape.vocabulary) if shape else None
        return "" if draft.drafts_for == sizes else "its hidden size or vocabulary is not the model's"

    def _ask(
        self, names: list[str], ask: Callable[[str], Answer]
    ) -> tuple[dict[str, Answer], dict[str, BaseException]]:
        """For each name, the hub's answer or what kept it from coming in time."""
        until = min(self._deadline, time.monotonic() + _STEP_SHARE * self._sought.limit_s)
        pool = ThreadPoolExecutor(8)

        def answer(name: str) -> Answer:
            # A second is left for the last try, so that a refusal is not taken for silence.
            return patiently(lambda: ask(name), until - time.monotonic() - 1)

        futures = {name: pool.submit(answer, name) for name in names}
        done, _ = wait(futures.values(), max(until - time.monotonic(), _LEAST_STEP_S))
        pool.shutdown(wait=False, cancel_futures=True)
        answers, errors = {}, {}
        for name, future in futures.items():
            if error := future.exception() if future in done else TimeoutError():
                errors[name] = error
            else:
                answers[name] = future.result()
        return answers, errors

    def _listed(self, what: str, **query: Any) -> list[str]:
        """The most downloaded first."""
        if not self._has_hub:
            return []

        def listing(publisher: str) -> list[str]:
            scope = (
                {"sort": "downloads", "limit": _MOST_LISTED} if publisher == "*" else {"author": publisher}
            )
            return [each.id for each in hub.HfApi().list_models(**query | scope)]

        # A popular model has more copies by strangers than one page holds.
        listings, errors = self._ask(list(dict.fromkeys(["*", *self._publishers])), listing)
        names = [name for each in listings.values() for name in each]
        for publisher, error in errors.items():
            whose = f" by {publisher}" if listings and publisher != "*" else ""
            instead = "Some may be missed." if listings else "Only the usual names were tried, and the cache."
            self._note(f"{what}{whose} were not listed", error, instead)
        self._has_listings = not errors
        return list(dict.fromkeys(names))

    def _read(self, listed: list[str], usual: list[str], what: str) -> dict[str, Checkpoint]:
        """Those that exist and may be taken, the model's own publisher first."""
        guessed = [
            f"{publisher}/{name}" for publisher in self._publishers if publisher != "*" for name in usual
        ]
        if strangers := [name for name in listed if self._rank(name) is None][:_MOST_NAMED]:
            advice = "To search one, add its publisher to allow_publishers."
            self.notes.append(
                f"{what} by other publishers are left out, such as {', '.join(strangers)}. {advice}"
            )
        allowed = [name for name in listed if self._rank(name) is not None][:_MOST_READ]
        cached = [] if self._has_listings else self._cached()
        spelled = {name.lower(): name for name in (*guessed, *cached, *allowed)}
        ordered = dict.fromkeys(spelled[name.lower()] for name in (*allowed, *cached, *guessed))
        found, errors = self._ask(
            sorted(ordered if self._has_hub else cached, key=self._order), self._look_at
        )
        self._note_unread(errors, known=[*allowed, *cached])
        empty = "it holds no weights" if self._sought.wanted.weights else "no real weights are loaded"
        return {
            name: each
            for name, each in found.items()
            if self._is_kept(name, "" if each.weights_gib else empty)
        }

    def _note_unread(self, errors: dict[str, BaseException], known: list[str]) -> None:
        """Most usual names do not exist, which is worth no note."""
        alike: dict[tuple[str, str], list[str]] = {}
        for name, error in errors.items():
            if not (isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)):
                alike.setdefault(_why(error), []).append(name)
            elif name in known or isinstance(error, GatedRepoError):
                self._is_kept(name, "it can't be read, and may be gated")
        for names in alike.values():
            self._note(f"The search leaves out {', '.join(names)}", errors[names[0]])

    def _cached(self) -> list[str]:
        """What an earlier run fetched, so that its study can go on."""
        folders = Path(self._sought.wanted.download_dir or hub.constants.HF_HUB_CACHE).glob("models--*--*")
        names = (folder.name.removeprefix("models--").replace("--", "/", 1) for folder in sorted(folders))
        others = (name for name in names if name.lower() != self._model.lower())
        return [name for name in others if self._rank(name) is not None and self._has_a_plain_name(name)]

    def _has_a_plain_name(self, name: str) -> bool:
        """The model's own, and words for a format or a draft."""
        return bool(
            re.fullmatch(rf"[^/]+/(eagle3?-)?{re.escape(self._name)}([-_.]({_MARKS}))*", name, re.IGNORECASE)
        )

    def _order(self, name: str) -> tuple[int, bool]:
        return self._rank(name) or 0, not self._has_a_plain_name(name)

    def _look_at(self, name: str) -> Checkpoint:
        changes = {"model": name, "revision": None, "only_looking": True}
        return from_hugging_face(self._sought.wanted.model_copy(update=changes))

    def _rank(self, name: str) -> int | None:
        publisher = name.partition("/")[0].lower()
        return next((n for n, each in enumerate(self._publishers) if each.lower() in (publisher, "*")), None)

    def _unlike_the_model(self, other: Checkpoint) -> str:
        own = self._sought.checkpoint
        if not (own.shape and other.shape):
            return "its shapes can't be compared with the model's"
        if names := [name for name in _SAME_SHAPES if getattr(own.shape, name) != getattr(other.shape, name)]:
            return f"its shapes are not the model's ({', '.join(names)})"
        if own.shape.vision_parameters and not other.shape.vision_parameters:
            return "it takes no images"
        if (other.context or sys.maxsize) < (own.context or 0):
            return "its context is shorter"
        return "it is no smaller" if 0 < _LARGEST_SHARE * own.weights_gib < other.weights_gib else ""

    def _is_its_draft(self, name: str, draft: Checkpoint) -> bool:
        """A fine-tune has the same shapes as its base, and a longer name."""
        target = draft.verifier or _DRAFT_WORDS.sub("", name.partition("/")[2])
        return target.rpartition("/")[2].strip("-_.").lower() == self._name.lower()

    def _is_kept(self, name: str, why_not: str) -> bool:
        if why_not:
            self.notes.append(f"{name} is not searched: {why_not}.")
        return not why_not

    def _note(self, what: str, error: BaseException, instead: str = "") -> None:
        cause, advice = _why(error)
        self.notes.append(" ".join(filter(None, [f"{what}, since {cause}.", instead, advice])))


def _why(error: BaseException) -> tuple[str, str]:
    """The cause, and any advice."""
    if isinstance(error, HubBusy):
        return error.cause, error.advice("HF_TOKEN")
    if "Timeout" in type(error).__name__:
        return "the hub did not answer in time", ""
    return f"the hub can't be asked ({type(error).__name__})", ""


def main() -> None:
    sought = Sought.model_validate_json(sys.argv[1])
    take_over_from_hugging_face()
    search = _Search(sought)
    siblings = search.siblings() if sought.formats else {}
    drafts = search.drafts() if sought.drafts else {}
    found = Relatives(siblings=siblings, drafts=drafts, notes=list(dict.fromkeys(search.notes)))
    print(f"\n{RESULT}{found.model_dump_json()}", flush=True)
    os._exit(0)  # a request that hangs would keep its thread, and so the process, alive


if __name__ == "__main__":
    main()
