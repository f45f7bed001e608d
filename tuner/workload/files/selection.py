"""Picks the rows of a log that are requests to this model, and counts the others."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tuner.workload.files.fields import Flat, flattened, may_have_a_model
from tuner.workload.files.formats import Records
from tuner.workload.files.log_formats import format_with

# By each name that a log may have for a served model or adapter, in lower case, the name to send.
ServedNames = Mapping[str, str]
_OF_A_GATEWAY = ("hosted_vllm/", "vllm/")
# These serve open models too, but their rows never reached this server.
_OTHER_PROVIDERS = (
    *("together_ai", "openrouter", "fireworks_ai", "groq", "deepinfra", "cerebras", "sambanova", "replicate"),
    *("bedrock", "azure_ai", "vertex_ai", "huggingface", "ollama"),
)
_LOOK_AHEAD, _MOST_NAMED, _MOST_LISTED = 10_000, 5, 10
_MOST_SPANS = 200_000


def served_names(model: str, aliases: Sequence[str] = (), adapters: Sequence[str] = ()) -> ServedNames:
    """The server knows its model by the `aliases`, if it has any."""
    sent = {model: aliases[0] if aliases else model} | {name: name for name in (*aliases, *adapters)}
    short = {name.rstrip("/").rpartition("/")[2]: own for name, own in sent.items()}
    return {name.lower(): own for name, own in (short | sent).items()}


class Selection:
    def __init__(self, served: ServedNames, ignore: frozenset[str]) -> None:
        self._served, self._ignore = served, ignore
        self._format: str | None = None
        self._no_requests = self._taken = 0
        self._others = Counter[str]()
        self._drops_others = False
        self._spans = OrderedDict[str, None]()  # the latest that were taken, and their parents
        self.models: dict[str, None] = {}  # the first few that its rows name

    def look_ahead(self, records: Records) -> None:
        """A log that never names this model may call it something else, so all its rows are kept."""
        if not self._served:
            return
        plain_reader, has_names = Selection({}, self._ignore), False
        for number, (_, record) in enumerate(records):
            if number == _LOOK_AHEAD and not has_names:
                return
            if name := plain_reader._model_in(record):
                has_names, self._drops_others = True, self._name_to_send(name) is not None
                if self._drops_others:
                    return

    def _model_in(self, record: Any) -> str:
        if type(record) is not dict:
            return ""
        is_plain = "model" in record and "model" not in self._ignore and not format_with(tuple(record))
        fields = record if is_plain else self._as_a_request(record)
        return str(fields.get("model") or "") if fields and (is_plain or type(fields) is Flat) else ""

    def uncounted(self) -> "Selection":
        """One that picks the same rows, for a second pass."""
        same = Selection(self._served, self._ignore)
        same._drops_others = self._drops_others
        return same

    def requests_in(self, records: Records) -> Records:
        for line, record in records:
            if type(record) is dict and (record := self._as_a_request(record)) is None:
                continue
            self._taken += 1
            yield line, record

    def notes(self) -> Iterator[str]:
        if self._format:
            others = f" Its other rows are left out: {self._no_requests:,}." if self._no_requests else ""
            yield f"It is read as {self._format}, for the requests that reached the model.{others}"
        if self._others:
            named = ", ".join(f"{name} ({count:,})" for name, count in self._others.most_common(_MOST_NAMED))
            rest = ", and others" if len(self._others) > _MOST_NAMED else ""
            yield (
                f"{self._taken:,} rows are this model's. The rest are left out: {named}{rest}. "
                "To take another name's too, add it to served-model-name or lora-modules."
            )

    def _as_a_request(self, record: dict[str, Any]) -> dict[str, Any] | None:
        keys = tuple(record)
        if known := format_with(keys):
            self._format = known.name
            if (found := known.fields_of(record)) is None or self._is_another_view(found):
                self._no_requests += 1
                return None
            record = found
        elif not may_have_a_model(keys, self._ignore):
            return record  # as it is, which is quicker to read
        fields = Flat(flattened(record, self._ignore))
        if (name := fields.get("model")) and isinstance(name, str):
            name = name.strip()
            own = self._name_to_send(name)
            if self._drops_others and not own and not _is_of_a_data_set(fields):
                self._others[name[:60]] += 1
                return None
            fields["model"] = own or _without_its_provider(name)
            if len(self.models) < _MOST_LISTED:
                self.models[fields["model"][:100]] = None
        return fields

    def _is_another_view(self, fields: dict[str, Any]) -> bool:
        """A client's span and the server's span inside it are one request. Either may come first."""
        own, parent = fields.pop("span_id", None), fields.pop("parent_id", None)
        if own is None:
            return False
        if f"span {parent}" in self._spans or f"parent {own}" in self._spans:
            return True
        self._spans |= {f"span {own}": None, f"parent {parent}": None}
        while len(self._spans) > _MOST_SPANS:
            self._spans.popitem(last=False)
        return False

    def _name_to_send(self, logged: str) -> str | None:
        """A gateway puts its provider before a model's name, or leaves its publisher out."""
        name = logged.strip().lower()
        if name not in self._served and name.partition("/")[0] in _OTHER_PROVIDERS:
            return None
        return self._served.get(name) or self._served.get(name.rpartition("/")[2])


def _without_its_provider(name: str) -> str:
    return name.partition("/")[2] if name.startswith(_OF_A_GATEWAY) else name


def _is_of_a_data_set(fields: Flat) -> bool:
    """Its `model` only says who wrote the answers."""
    return "conversations" in fields and not fields.keys() & {"usage", "temperature", "max_tokens"}
