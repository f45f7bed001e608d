"""The spec's keys and what each may hold."""

import contextlib
import os
from collections.abc import Sequence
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

from tuner.core.errors import BadInput, suggestion
from tuner.core.files import safe_name
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.json_keys import head_of
from tuner.core.metrics import Preference
from tuner.core.traffic import POOLING_APIS, Api
from tuner.spec.concealer import Concealer
from tuner.spec.container import ContainerSection, read_image
from tuner.spec.device_choice import DescribedDevice, read_devices
from tuner.spec.docker_run import with_container_keys
from tuner.spec.document import Document, Location
from tuner.spec.domains import Domain, extremes, read_env_domains, read_flag_domains
from tuner.spec.engine_rules import EngineRules, choice_in, named_engine
from tuner.spec.quality import Quality
from tuner.spec.section import Count, Seconds, Section
from tuner.spec.settings import Misplaced, read_env
from tuner.spec.tries import Try, read_tries
from tuner.spec.values import (
    Names,
    read_command,
    read_count_or_off,
    read_engine_flags,
    read_limits,
    read_names_or_none,
    read_objectives,
    read_pins,
    read_prices,
    read_publishers,
    read_soak,
    read_texts,
)
from tuner.spec.workload import Workload, complete_workload

SOAK_S = 60.0


class EngineSection(Section):
    kind: str = "vllm"
    command: Annotated[list[str], BeforeValidator(read_command)] | None = None
    install: Names | None = None
    image: Annotated[str, BeforeValidator(read_image)] | None = None  # `command` is then run inside it
    container: ContainerSection = ContainerSection()
    flags: Annotated[dict[str, Any], BeforeValidator(read_engine_flags)] = {}
    env: Annotated[dict[str, str], BeforeValidator(read_env)] = {}
    env_file: Annotated[list[str], BeforeValidator(read_texts)] = []  # whose variables `env` outranks
    imported_from: str | None = None  # the deployment that holds the values of its references
    harmless: Annotated[list[str], BeforeValidator(read_texts)] = []  # names whose values may be written
    pin: Annotated[list[str], BeforeValidator(read_pins)] = []
    startup_timeout: Seconds | None = None
    stall_timeout: Seconds = 120.0
    check_flags: bool = True

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        command: list[str] = []
        with contextlib.suppress(ValueError):  # the key's own check reports it
            command = read_command(given.get("command", "-"))
        return with_container_keys(given, command)

    @classmethod
    def engine_named_in(cls, raw: Any, engines: Sequence[EngineRules]) -> EngineRules | None:
        """By the keys of this section as they were written, which need not be valid."""
        if not isinstance(raw, dict):
            return None
        given = {key: value for key, value in raw.items() if value is not None}
        with contextlib.suppress(ValueError):  # the section's validation reports it
            given = cls._with_defaults(given)
        return named_engine(engines, given.get("kind") or given.get("command"), given.get("image"))

    @model_validator(mode="before")
    @classmethod
    def _choose_engine(cls, raw: Any, info: ValidationInfo) -> Any:
        choice = choice_in(info)
        if choice is None:
            return raw
        named = cls.engine_named_in(raw, choice.engines)
        if named is None:
            return raw
        choice.chosen = named
        return raw | {"kind": named.name}

    def path_on_host(self, path: str) -> str:
        """A model may be named by the path that the container's volumes show it at."""
        outside = self.container.path_outside(path)
        return os.path.expandvars(outside) if outside else path

    @model_validator(mode="after")
    def _one_source(self) -> "EngineSection":
        if self.command and self.install:
            raise Misplaced(("install",), "can't be combined with 'command'. Keep one of the two.")
        if self.image and self.install:
            raise Misplaced(("install",), "can't be combined with 'image'. Keep one of the two.")
        if self.container != ContainerSection() and not self.image:
            raise Misplaced(("container",), "is for an image. Name one under engine.image.")
        return self

    @model_validator(mode="after")
    def _suits_its_engine(self, info: ValidationInfo) -> "EngineSection":
        choice = choice_in(info)
        if choice is None:
            return self
        kinds = [each.name for each in choice.engines]
        if self.kind not in kinds:
            raise Misplaced(("kind",), f"expected {' or '.join(map(repr, kinds))}.")
        engine = choice.chosen
        if self.install and not engine.is_installable:
            advice = f"Name {engine.program} in 'command', or put it on PATH."
            raise Misplaced(("install",), f"can't build {engine.name}. {advice}")
        return self


class Search(Section):
    # Other checkpoints of the spec's model.
    model: Annotated[list[str], BeforeValidator(read_names_or_none)] = []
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
    # Spare launches, on what the leader's changes are worth.
    explain: Annotated[int, BeforeValidator(read_count_or_off)] = 3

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
    """A checked spec. Make one with `load_spec`; docs/spec.md describes each key.

    One that is constructed directly keeps its flags as they were given, and is loaded when it is used.
    """

    name: str = ""
    model: Names
    device: Annotated[list[str | DescribedDevice], BeforeValidator(read_devices)] = ["auto"]
    max_devices: Count | None = None
    max_nodes: Count = 1
    engine: EngineSection = EngineSection.model_construct()
    search: Search | None = None
    allow_lossy: bool = False
    # Besides the model's own, whose checkpoints and drafts may be taken. False looks for none.
    allow_publishers: Annotated[list[str] | Literal[False], BeforeValidator(read_publishers)] = []
    quality: Quality = Quality()
    workload: Workload = Workload()
    slo: Annotated[dict[str, float], BeforeValidator(read_limits)] = {}
    objectives: Annotated[list[str], BeforeValidator(read_objectives)] = ["throughput", "e2e_p95_ms"]
    prefer: Preference = "throughput"
    budget: Budget = Budget()
    sampler: Literal["informed", "tpe", "gp", "nsga2", "random"] = "informed"
    confirm: bool = True
    soak: Annotated[float, BeforeValidator(read_soak)] = SOAK_S
    output_check: bool = True
    seed: int = 0
    price: Annotated[float | dict[str, float], BeforeValidator(read_prices)] | None = None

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
        if choice := choice_in(info):
            self._check_pins(choice.chosen.flags)
            self._check_context(choice.chosen)
            self._check_nodes(choice.chosen)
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
        search = self.search or Search()
        flag = rules.flags.named_for("context")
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

    def _check_nodes(self, rules: EngineRules) -> None:
        if self.max_nodes > 1 and not rules.can_span_nodes:
            raise Misplaced(("max_nodes",), f"{rules.name} is tuned on one node at a time. Remove this key.")

    def _check_models(self) -> None:
        if any(Concealer().urls(model) != model for model in [*self.model, *(self.search or Search()).model]):
            raise Misplaced(("model",), "is a URL with a login or a query. Give a hub's id, or a folder.")

    def _check_pins(self, flags: FlagTable) -> None:
        searched = self.searched_names
        if self.search and self.search.model:
            searched.append(CHECKPOINT)
        known = [*self.engine.flags, *self.engine.env, *(f.name for f in flags if f.is_tunable or f.choices)]
        known += [CHECKPOINT, *map(head_of, known)]
        for index, name in enumerate(self.engine.pin):
            if name in searched:
                raise Misplaced(("engine", "pin", index), f"'{name}' is also searched. Remove it from one.")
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
