"""Edits a YAML text at its nodes' positions. Writing it out again would lose how the rest is laid out."""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

_SAFE_WITHOUT_QUOTES = re.compile(r"(--?)?[A-Za-z/]([\w/.=,+@-]|:(?=\w))*")
_NOT_TEXT = re.compile(r"y|n|yes|no|on|off|true|false|null", re.IGNORECASE)


def documents_in(text: str) -> list[Node]:
    documents = yaml.compose_all(with_inner_yaml_opened(text), yaml.SafeLoader)
    return [node for node in documents if not isinstance(node, ScalarNode)]


def with_inner_yaml_opened(text: str) -> str:
    """A RayService holds YAML as a block of text. Less its `|`, that is a mapping at the same positions."""
    return re.sub(r"(?<=serveConfigV2:) *\|[-+]?", lambda found: " " * len(found[0]), text)


def child(node: Node | None, *keys: str | int) -> Node | None:
    """It looks into what `<<` merges, too."""
    for key in keys:
        if isinstance(node, SequenceNode):
            node = node.value[key] if isinstance(key, int) and key < len(node.value) else None
        elif isinstance(node, MappingNode):
            own = {name.value: value for name, value in node.value}
            merged = own["<<"].value if isinstance(own.get("<<"), SequenceNode) else [own.get("<<")]
            node = own.get(key) or next(filter(None, (child(each, key) for each in merged)), None)
        else:
            return None
    return node


def items_of(node: Node | None) -> list[Node]:
    return node.value if isinstance(node, SequenceNode) else []


def keys_of(node: Node | None) -> list[str]:
    """A mapping's own, without those that `<<` merges."""
    return [name.value for name, _ in node.value] if isinstance(node, MappingNode) else []


def is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def is_bare_number(text: str) -> bool:
    """Whether it is safe without quotes. Helm would pass 1048576 on as 1.048576e+06."""
    return re.fullmatch(r"\d{1,6}(\.\d+)?", text) is not None


def written(value: str, like: Node | None = None, *, in_flow: bool = False) -> str:
    """As text, in the quotes of a neighbour where it has any."""
    style = getattr(like, "style", None)
    is_safe = _SAFE_WITHOUT_QUOTES.fullmatch(value) and not _NOT_TEXT.fullmatch(value)
    if not style and is_safe and not (in_flow and "," in value):
        return value
    has_single = style == "'" or ('"' in value and "'" not in value)
    return "'" + value.replace("'", "''") + "'" if has_single else json.dumps(value, ensure_ascii=False)


def written_as_typed(value: Any, like: Node | None = None) -> str:
    """For a reader that takes numbers, switches and mappings as they are."""
    return written(value, like, in_flow=True) if isinstance(value, str) else json.dumps(value)


def replaced(text: str, node: Node, new: str) -> str:
    return text[: node.start_mark.index] + new + text[_end(text, node) :]


def with_value(text: str, node: Node, value: str) -> str:
    """A number that stood without quotes is replaced by one without."""
    was_bare_number = not getattr(node, "style", "") and re.fullmatch(r"[\d.]+", node.value)
    is_number = was_bare_number and is_bare_number(value)
    return replaced(text, node, value if is_number else written(value, node, in_flow=True))


def without(text: str, holder: Node, index: int) -> str:
    """Without an entry of a list or a mapping."""
    start, end = _span(text, holder.value[index])
    if len(holder.value) == 1:
        empty = "[]" if isinstance(holder, SequenceNode) else "{}"
        return replaced(text, holder, empty) if _is_flow(holder) else _emptied(text, holder, end, empty)
    if not _is_flow(holder):
        return text[: text.rfind("\n", 0, start) + 1] + text[_line_end(text, end) + 1 :]
    if index == len(holder.value) - 1:
        previous = _span(text, holder.value[index - 1])[1]
        if "#" not in text[previous:start]:
            return text[:previous] + text[end:]
        rest = re.sub(r"^ *,", "", text[end:])
        return text[:start].rstrip() + rest if re.match(r" *(#.*)?\n", rest) else text[:start] + rest
    return text[:start] + text[_span(text, holder.value[index + 1])[0] :]


def with_entries(text: str, holder: Node, entries: Sequence[str], after: int = -1) -> str:
    """Each is YAML that may run over lines. In a flow list they share a line, as a flag and its value do."""
    if not holder.value:
        opening, closing = "[]" if isinstance(holder, SequenceNode) else "{}"
        return replaced(text, holder, opening + ", ".join(map(_on_one_line, entries)) + closing)
    start, end = _span(text, holder.value[after])
    before = text[text.rfind("\n", 0, start) + 1 : start]
    if _is_flow(holder):
        has_lines = holder.start_mark.line != holder.end_mark.line
        gap = "\n" + before[: len(before) - len(before.lstrip())] if has_lines else " "
        comma = re.compile(r" *,[^\n]*(?=\n)").match(text, end) if has_lines else None
        new = ", ".join(map(_on_one_line, entries))
        is_last = comma and not re.match(r" *, *[^ #]", comma[0])
        if comma and is_last:  # whatever follows the comma is that entry's comment
            return f"{text[: comma.end()]}{gap}{new},{text[comma.end() :]}"
        return f"{text[:end]},{gap}{new}{text[end:]}"
    lead = before if isinstance(holder, SequenceNode) else " " * len(before)
    lines = "".join(f"\n{lead}" + entry.replace("\n", "\n" + " " * len(lead)) for entry in entries)
    return text[: _line_end(text, end)] + lines + text[_line_end(text, end) :]


def _on_one_line(entry: str) -> str:
    first, *rest = entry.split("\n")
    if not rest:
        return entry
    if first.endswith(":"):  # a key, and under it a list or a mapping
        return yaml.safe_dump(yaml.safe_load(entry), default_flow_style=True, width=10_000).strip()[1:-1]
    return "{" + ", ".join([first, *rest]) + "}"


def _emptied(text: str, holder: Node, end: int, empty: str) -> str:
    """The comments between its key and its entry stay."""
    entry_line = text.rfind("\n", 0, holder.start_mark.index)
    *_, key = re.finditer(r"(?m)^[ -]*[^\s#][^#\n]*?:(?= *(?:&\S+ *)?(?:#.*)?$)( *&\S+)?", text[:entry_line])
    return f"{text[: key.end()]} {empty}{text[key.end() : entry_line]}{text[_line_end(text, end) :]}"


def _span(text: str, entry: Node | tuple[Node, Node]) -> tuple[int, int]:
    first, last = entry if isinstance(entry, tuple) else (entry, entry)
    if last.start_mark.index < first.start_mark.index:  # an alias, whose node stands at its anchor
        return first.start_mark.index, _line_end(text, first.start_mark.index)
    return first.start_mark.index, _end(text, last)


def _end(text: str, node: Node) -> int:
    """A block's own mark lies past the blank lines and comments that follow it."""
    if isinstance(node, ScalarNode) or _is_flow(node):
        return max(node.start_mark.index, len(text[: node.end_mark.index].rstrip()))
    return _span(text, node.value[-1])[1]


def _line_end(text: str, at: int) -> int:
    return len(text) if (end := text.find("\n", at)) < 0 else end


def _is_flow(node: Node) -> bool:
    return bool(getattr(node, "flow_style", False))
