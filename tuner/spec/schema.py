"""The spec's keys and what each may hold."""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from tuner.core import secrets, units
from tuner.core.errors import BadInput, suggestion
from tuner.core.files import safe_name
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.json_keys import head_of
from tuner.core.metrics import METRICS, Preference
from tuner.core.traffic import POOLING_APIS, Api
from tuner.spec.concealer import Concealer
from tuner.spec.container import ContainerSection, read_image
from tuner.spec.device_choice import DescribedDevice, read_devices
from tuner.spec.docker_run import with_container_keys
from tuner.spec.document import Document, Location
from tuner.spec.domains import Domain, extremes, read_env_domains, read_flag_domains
from tuner.spec.engine_rules import EngineChoice, EngineRules, choice_in, flags_in
from tuner.spec.quality import Quality
from tuner.spec.section import Count, Seconds, Section
from tuner.spec.settings import Misplaced, flag_name, read_env, read_flags, read_mapping
from tuner.spec.tries import Try, read_tries
from tuner.spec.workload import Workload, complete_workload


def _texts(raw: Any) -> list[str]:
    items = raw if isinstance(raw, list) else [raw]
    if not items or any(isinstance(item, dict | list | None) or not str(item).strip() for item in items):
        raise ValueError(f"expected a name or a list of names, but found {units.describe(raw)}.")
    if any("\0" in str(item) for item in items):
        raise ValueError("holds a NUL character.")
    return [str(item).strip() for item in items]


def _distinct_texts(raw: Any) -> list[str]:
    items = _texts(raw)
    for index, item in enumerate(items):
        if item in items[:index]:
            raise Misplaced((index,), f"'{item}' is listed twice. Remove one.")
    return items


def _any_texts(raw: Any) -> list[str]:
    return _texts(raw) if raw != [] else []


def _command(raw: Any) -> list[str]:
    return _texts(shlex.split(raw) if isinstance(raw, str) else raw)


def _flags(raw: Any, info: ValidationInfo) -> dict[str, Any]:
    return read_flags(flags_in(info), raw)


def _pins(raw: Any, info: ValidationInfo) -> list[str]:
    def pinned(name: str) -> str:
        if name.isupper() or name == CHECKPOINT:
            return name
        return flag_name(flags_in(info), name).removeprefix("no-")

    return [pinned(name) for name in _texts(raw)] if raw else []


def _metric(typed: str) -> str:
    name = typed.lower().replace("-", "_")
    if name not in METRICS:
        raise ValueError(f"'{typed}' is not a metric. {suggestion(typed, METRICS)}")
    return name


def _objectives(raw: Any) -> list[str]:
    return _distinct_texts([_metric(name) for name in _texts(raw)])


def _limits(raw: Any) -> dict[str, float]:
    def read(typed: str, value: Any) -> tuple[str, float]:
        name, text = _metric(typed), str(value).strip()
        if name.endswith("_ms") and re.search(r"[a-jl-z]$", text):
            limit = units.seconds(text) * 1000
        elif name == "error_rate" and text.endswith("%"):
            limit = units.number(text[:-1]) / 100
        else:
            limit = units.number(value)
        if name == "error_rate" and not 0 <= limit < 1:
            raise ValueError("is a share of requests, from 0 up to 1. Write 0.01 or 1%.")
        if name != "error_rate" and limit <= 0:
            raise ValueError("must be above 0.")
        return name, limit

    return read_mapping(raw, read)


def _price(raw: Any) -> float:
    if not (price := units.number(raw)) > 0:
        raise ValueError("expected what one device costs an hour, such as 2.5.")
    return price


def _prices(raw: Any) -> float | dict[str, float]:
    if isinstance(raw, dict):
        return read_mapping(raw, lambda name, value: (name, _price(value)))
    return _price(raw)


def _publishers(raw: Any) -> list[str] | Literal[False]:
    if (truth := units.truth_in(str(raw))) is not None:
        return ["*"] if truth else False
    names = _distinct_texts(raw) if raw != [] else []
    if wrong := [name for name in names if not re.fullmatch(r"\w[\w.-]*|\*", name)]:
        raise ValueError(
            f"'{wrong[0]}' is no publisher, such as RedHatAI. A checkpoint belongs under search.model."
        )
    return names


SOAK_S = 60.0


def _soak(raw: Any) -> float:
    is_off = str(raw).strip() in ("0", "0s", "0.0") or units.truth_in(str(raw)) is False
    return 0.0 if is_off else units.seconds(raw)


Names = Annotated[list[str], BeforeValidator(_distinct_texts)]


class EngineSection(Section):
    kind: str = "vllm"
    command: Annotated[list[str], BeforeValidator(_command)] | None = None
    install: Names | None = None
    image: Annotated[str, BeforeValidator(read_image)] | None = None  # `command` is then run inside it
    container: ContainerSection = ContainerSection()
    flags: Annotated[dict[str, Any], BeforeValidator(_flags)] = {}
    env: Annotated[dict[str, str], BeforeValidator(read_env)] = {}
    env_file: Annotated[list[str], BeforeValidator(_any_texts)] = []  # whose variables `env` outranks
    imported_from: str | None = None  # the deployment that holds the values of its references
    harmless: Annotated[list[str], BeforeValidator(_any_texts)] = []  # names whose values may be written
    pin: Annotated[list[str], BeforeValidator(_pins)] = []
    startup_timeout: Seconds | None = None
    stall_timeout: Seconds = 120.0
    check_flags: bool = True

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        command: list[str] = []
        with contextlib.suppress(ValueError):  # the key's own check reports it
            command = _command(given.get("command", "-"))
        return with_container_keys(given, command)

    @classmethod
    def _with_engine(cls, given: dict[str, Any], choice: EngineChoice) -> dict[str, Any]:
        named = given.get("kind") or given.get("command")
        kind = choice.choose(str(named), "") if named else choice.choose("", str(given.get("image")))
        return given | {"kind": kind} if kind else given

    def path_on_host(self, path: str) -> str:
        """A model may be named by the path that the container's volumes show it at."""
        outside = self.container.path_outside(path)
        return os.path.expandvars(outside) if outside else path

    @model_validator(mode="after")
    def _one_source(self, info: ValidationInfo) -> "EngineSection":
        if self.command and self.install:
            raise Misplaced(("install",), "can't be combined with 'command'. Keep one of the two.")
        if self.image and self.install:
            raise Misplaced(("install",), "can't be combined with 'image'. Keep one of the two.")
        if self.container != ContainerSection() and not self.image:
            raise Misplaced(("container",), "is for an image. Name one under engine.image.")
        choice = choice_in(info)
        if choice.engines and self.kind not in choice.engines:
            raise Misplaced(("kind",), f"expected {' or '.join(map(repr, choice.engines))}.")
        if self.install and not choice.rules.is_installable:
            advice = f"Name {choice.rules.program} in 'command', or put it on PATH."
            raise Misplaced(("install",), f"builds only vLLM. {advice}")
        return self


def _explain(raw: Any) -> int:
    return 0 if str(raw).strip() == "0" or units.truth_in(str(raw)) is False else units.count(raw)


class Search(Section):
    # Other checkpoints of the spec's model.
    model: Annotated[list[str], BeforeValidator(lambda raw: _distinct_texts(raw) if raw != [] else [])] = []
    defaults: bool = False  # whether the default space is searched too
    flags: Annotated[dict[str, Domain], BeforeValidator(read_flag_domains)] = {}
    env: Annotated[dict[str, Domain], BeforeValidator(read_env_domains)] = {}
    tries: Annotated[list[Try], BeforeValidator(read_tries), Field(alias="try")] = []

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Configs to try come before the usual search, and don't replace it."""
        return given | {"defaults": True} if given.keys() == {"try"} else given

    @model_serializer(mode="wrap")
    def _as_it_reads_back(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        written: dict[str, Any] = serialize(self)
        return written | {"defaults": False} if written.keys() == {"try"} else written


class Budget(Section):
    trials: Count | None = None
    time: Seconds | None = None
    stop_early: bool = True
    explain: Annotated[int, BeforeValidator(_explain)] = (
        3  # spare launches, on what the leader's changes are worth
    )

    @property
    def trial_limit(self) -> int | None:
        """A time alone is the whole budget; with neither, a study gets 30 trials."""
        return self.trials or (None if self.time else 30)


@dataclass(repr=False)
class SpecOrigin:
    """Where a spec came from. None of this is stored with it."""

    document: Document = field(default_factory=lambda: Document("the spec"))
    folder: str | None = None  # of its file. None until `load_spec` has read it.
    literals: dict[str, str] = field(default_factory=dict)  # the values behind the references put into it
    variables_from_files: list[str] = field(default_factory=list)  # those that env_file gave
    # Flags that an earlier build took. One that this build lacks is left out, not refused.
    outdated_flags: set[str] = field(default_factory=set)
    committed_flags: dict[str, Any] = field(default_factory=dict)  # that a retune starts from


class Spec(Section):
    """A checked spec. Make one with `load_spec`; docs/spec.md describes each key."""

    name: str = ""
    model: Names
    device: Annotated[list[str | DescribedDevice], BeforeValidator(read_devices)] = ["auto"]
    max_devices: Count | None = None
    max_nodes: Count = 1
    engine: EngineSection = EngineSection.model_construct()
    search: Search | None = None
    allow_lossy: bool = False
    # Besides the model's own, whose checkpoints and drafts may be taken. False looks for none.
    allow_publishers: Annotated[list[str] | Literal[False], BeforeValidator(_publishers)] = []
    quality: Quality = Quality()
    workload: Workload = Workload()
    slo: Annotated[dict[str, float], BeforeValidator(_limits)] = {}
    objectives: Annotated[list[str], BeforeValidator(_objectives)] = ["throughput", "e2e_p95_ms"]
    prefer: Preference = "throughput"
    budget: Budget = Budget()
    sampler: Literal["informed", "tpe", "gp", "nsga2", "random"] = "informed"
    confirm: bool = True
    soak: Annotated[float, BeforeValidator(_soak)] = SOAK_S
    output_check: bool = True
    seed: int = 0
    price: Annotated[float | dict[str, float], BeforeValidator(_prices)] | None = None

    _origin: SpecOrigin = PrivateAttr(default_factory=SpecOrigin)

    @property
    def origin(self) -> SpecOrigin:
        return self._origin

    def error(self, location: Location, message: str) -> BadInput:
        """A mistake at that key, with its file and line."""
        return self.origin.document.error(location, message)

    @model_validator(mode="after")
    def _finish(self, info: ValidationInfo) -> "Spec":
        self.name = safe_name(self.name or os.path.basename(os.path.abspath(self.model[0])))
        if self.prefer == "context" and "context" not in self.objectives:
            self.objectives = ["context", *self.objectives]
        if self.search and self.search.model and len(self.model) > 1:
            problem = "lists checkpoints of one model. Give each model its own spec."
            raise Misplaced(("search", "model"), problem)
        rules = choice_in(info).rules
        if rules.name:
            self._check_pins(rules.flags)
        self._check_context(rules)
        if self.max_nodes > 1 and not rules.can_span_nodes:
            raise Misplaced(("max_nodes",), f"{rules.name} is tuned on one node at a time. Remove this key.")
        self._check_token_metrics()
        self._check_models()
        return self

    @property
    def searched_names(self) -> list[str]:
        """The flags and variables that it asks to search or to try."""
        search = self.search or Search()
        tried = [name for each in search.tries for name in (*each.flags, *each.env)]
        return [*search.flags, *search.env, *tried]

    def _check_context(self, rules: EngineRules) -> None:
        search, flag = self.search or Search(), rules.flags.named_for("context")
        lengths = [rules.context_length(self.engine.flags), *extremes(search.flags.get(flag, []))]
        lengths += [each.flags.get(flag) for each in search.tries]
        needed = self.workload.longest_request
        for length in lengths:
            if isinstance(length, int) and 0 < length < needed:
                raise Misplaced(
                    ("workload", self.workload.length_key),
                    f"a request takes {needed:,} tokens, and {flag} leaves it {length:,}. "
                    f"Shorten the workload, or raise {flag} to {needed} or more.",
                )

    def _check_models(self) -> None:
        if any(Concealer().urls(model) != model for model in [*self.model, *(self.search or Search()).model]):
            raise Misplaced(("model",), "is a URL with a login or a query. Give a hub's id, or a folder.")

    def _check_pins(self, flags: FlagTable) -> None:
        searched = self.searched_names
        if self.search and self.search.model:
            searched.append(CHECKPOINT)
        for index, name in enumerate(self.engine.pin):
            if name in searched:
                raise Misplaced(("engine", "pin", index), f"'{name}' is also searched. Remove it from one.")
            known = [
                *self.engine.flags,
                *self.engine.env,
                *(f.name for f in flags if f.is_tunable or f.choices),
            ]
            known += [CHECKPOINT, *map(head_of, known)]
            if name not in known and not name.isupper():
                raise Misplaced(("engine", "pin", index), f"'{name}' pins nothing. {suggestion(name, known)}")

    def _check_token_metrics(self) -> None:
        for section, names in (("slo", list(self.slo)), ("objectives", self.objectives)):
            if self.workload.output_tokens == 1 and any(n.startswith(("tpot", "itl")) for n in names):
                raise Misplaced((section,), "an output of one token has no TPOT or ITL. Use ttft or e2e.")
        if self.workload.api:
            self._check_metrics_of(self.workload.api)

    def _check_metrics_of(self, api: str) -> None:
        lacking = ("ttft", "tpot", "itl") if api in POOLING_APIS else ("inputs_per_s",)
        for section, names in (("slo", list(self.slo)), ("objectives", self.objectives)):
            if name := next((name for name in names if name.startswith(lacking)), None):
                instead = "e2e" if api in POOLING_APIS else "requests_per_s"
                raise Misplaced((section,), f"the {api} API has no {name}. Use {instead}.")

    def completed_workload(self, context: int | None, *, on_cpu: bool, pooling: Api | None) -> Workload:
        """Only now is it known which API is measured."""
        try:
            workload = complete_workload(self.workload, context, on_cpu=on_cpu, pooling=pooling)
        except Misplaced as mistake:
            raise self.error(("workload", *mistake.location), str(mistake)) from None
        try:
            self._check_metrics_of(workload.api or "completions")
        except Misplaced as mistake:
            raise self.error(mistake.location, str(mistake)) from None
        return workload

    def conceal(self, from_files: Mapping[str, str], rules: EngineRules) -> None:
        """Adds the variables of its files, and puts references in place of what may be secret."""
        search = self.search or Search()
        from_files = {name: value for name, value in from_files.items() if name not in self.engine.env}
        taken = secrets.references(self.model_dump(mode="json")) - from_files.keys()
        # What is searched is the study's answer, and so was written down to be shown.
        concealer = Concealer(rules.has_setting, taken, [*self.engine.harmless, *self.searched_names])
        own = self.engine.model_dump() | {"env": {**from_files, **self.engine.env}}
        self.engine = self.engine.model_copy(update=concealer.engine(own))
        if command := self.quality.command:
            self.quality = self.quality.model_copy(update={"command": concealer.command(command)})
        parts: list[Search | Try] = [search, *search.tries]
        for each in parts:
            each.env.update(concealer.env(each.env))
            each.flags.update(concealer.flags(each.flags))
        self.origin.literals = concealer.literals
        self.origin.variables_from_files = list(from_files)
