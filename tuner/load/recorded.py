"""The requests that were read from a file of the user's."""

import json
from dataclasses import dataclass, field
from typing import Any

from tuner.core.traffic import Api
from tuner.load.files.messages import Message, images_in, text_of

BYTES_PER_TOKEN = 4  # about, in English and in Chinese alike
_GRAMMARS = (
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("grammar", "json_schema"),
)


@dataclass(frozen=True, slots=True)
class Recorded:
    # Text, messages, texts to embed or token ids. None where a trace gives only lengths.
    content: str | list[Any] | None
    output_tokens: int | None = None  # how long the answer was
    api: Api = "completions"
    settings: dict[str, Any] = field(default_factory=dict)  # sent as they are
    input_tokens: int | None = None
    blocks: tuple[int, ...] = ()  # of a prompt that has no text. Equal numbers stand for equal text.
    at_s: float | None = None
    think_s: float = 0.0  # before it is sent

    @property
    def messages(self) -> list[Message]:
        return self.content if self.api == "chat" and isinstance(self.content, list) else []

    @property
    def text(self) -> str:
        """All that the model reads, in about the order that it does."""
        content, settings = self.content or "", self.settings
        if self.messages:
            tools = json.dumps(settings["tools"]) if "tools" in settings else ""
            return tools + "".join(map(text_of, self.messages))
        if self.api == "rerank":
            return "".join(f"{content}{document}" for document in settings["documents"])
        return content if isinstance(content, str) else " ".join(map(str, content))

    @property
    def images(self) -> list[str]:
        return [url for message in self.messages for url in images_in(message)]

    @property
    def inputs(self) -> int:
        """How many texts it embeds or ranks."""
        if self.api == "rerank":
            return len(self.settings["documents"])
        is_several = isinstance(self.content, list) and not isinstance(self.content[0], int | dict)
        return len(self.content or ()) if is_several else 1

    @property
    def prompt_tokens(self) -> int:
        """Estimated, where the file does not say."""
        return self.input_tokens or tokens_in(self.text)

    @property
    def has_grammar(self) -> bool:
        """A forced length would break its tool call or its format."""
        settings, form = self.settings, self.settings.get("response_format")
        may_call = (settings.get("tools") or settings.get("functions")) and settings.get(
            "tool_choice"
        ) != "none"
        has_format = isinstance(form, dict) and form.get("type") != "text"
        return bool(may_call or has_format or any(map(settings.get, _GRAMMARS)))


Session = tuple[Recorded, ...]  # its turns, in order


def tokens_in(text: str) -> int:
    return max(1, len(text.encode(errors="replace")) // BYTES_PER_TOKEN)
