"""The requests that were read from a file of the user's."""

import json
from dataclasses import dataclass, field
from typing import Any

from tuner.core.traffic import Api
from tuner.workload.files.messages import Message, images_in, text_of

BYTES_PER_TOKEN = 4  # about, in English and in Chinese alike
# What a chat template adds at most, unless it has a long system prompt of its own.
_TEMPLATE_TOKENS = 128
_TOKENS_PER_MESSAGE = 8
_GRAMMARS = (
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "grammar",
    "json_schema",
)


@dataclass(frozen=True, slots=True)
class Recorded:
    # Text, messages, texts to embed or token ids. None where the file gives only lengths.
    content: str | list[Any] | None
    output_tokens: int | None = None  # how long the answer was
    api: Api = "completions"
    settings: dict[str, Any] = field(default_factory=dict)  # sent as they are
    input_tokens: int | None = None
    blocks: tuple[int, ...] = ()  # of a prompt that has no text. Equal numbers stand for equal text.
    at_s: float | None = None
    think_s: float = 0.0  # before it is sent
    made_up_inputs: int = 1  # to embed or rank, where it has no content

    @property
    def messages(self) -> list[Message]:
        return self.content if self.api == "chat" and isinstance(self.content, list) else []

    @property
    def tools(self) -> str:
        return json.dumps(self.settings["tools"]) if "tools" in self.settings else ""

    @property
    def text(self) -> str:
        """All that the model reads, in about the order that it does."""
        content = self.content or ""
        if self.messages:
            return self.tools + "".join(map(text_of, self.messages))
        if self.api == "rerank" and content:
            return "".join(f"{content}{document}" for document in self.settings["documents"])
        return content if isinstance(content, str) else " ".join(map(str, content))

    @property
    def images(self) -> list[str]:
        return [url for message in self.messages for url in images_in(message)]

    @property
    def has_media(self) -> bool:
        """Images, audio or video, whose tokens its text does not show."""
        lists = (each["content"] for each in self.messages if isinstance(each["content"], list))
        return any(part["type"] != "text" for parts in lists for part in parts)

    @property
    def most_template_tokens(self) -> int:
        return _TEMPLATE_TOKENS + _TOKENS_PER_MESSAGE * (len(self.messages) or self.inputs)

    @property
    def inputs(self) -> int:
        """How many texts it embeds or ranks."""
        if self.content is None:
            return self.made_up_inputs
        if self.api == "rerank":
            return len(self.settings["documents"])
        is_several = isinstance(self.content, list) and not isinstance(self.content[0], int | dict)
        return len(self.content) if is_several else 1

    @property
    def prompt_tokens(self) -> int:
        """Estimated, where the file does not say."""
        return self.input_tokens or tokens_in(self.text)

    @property
    def has_grammar(self) -> bool:
        """A forced length would break its tool call or its format."""
        settings = self.settings
        has_tools = settings.get("tools") or settings.get("functions")
        may_call = has_tools and settings.get("tool_choice") != "none"
        form = settings.get("response_format")
        has_format = isinstance(form, dict) and form.get("type") != "text"
        return bool(may_call or has_format or any(map(settings.get, _GRAMMARS)))


Session = tuple[Recorded, ...]  # its turns, in order


def tokens_in(text: str) -> int:
    return max(1, len(text.encode(errors="replace")) // BYTES_PER_TOKEN)
