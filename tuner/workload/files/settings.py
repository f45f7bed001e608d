"""The fields of a record that are sent with its request, as they are."""

from typing import Any

from tuner.core import units
from tuner.core.traffic import SAMPLING
from tuner.workload.files.fields import Fields, Malformed, structured
from tuner.workload.files.values import number_in

_BY_TYPE: dict[type | tuple[type, ...], str] = {
    (int, float): " ".join(SAMPLING),
    int: "max_tokens min_tokens n best_of top_logprobs prompt_logprobs thinking_token_budget priority "
    "truncate_prompt_tokens top_n dimensions",
    bool: "ignore_eos include_stop_str_in_output echo use_beam_search skip_special_tokens add_special_tokens "
    "add_generation_prompt continue_final_message parallel_tool_calls include_reasoning",
    str: "model user cache_salt suffix reasoning_effort guided_regex guided_grammar grammar encoding_format",
    list: "tools functions stop_token_ids bad_words allowed_token_ids guided_choice documents",
    dict: "response_format structured_outputs guided_json json_schema logit_bias chat_template_kwargs "
    "mm_processor_kwargs",
    (bool, int): "logprobs",
    (str, list): "stop",
    (str, dict): "tool_choice function_call",
}
SETTINGS = {name: kind for kind, names in _BY_TYPE.items() for name in names.split()}
# Only a request has these. A data set may have a column named `seed` or `tools` that means something else.
_UNMISTAKABLE = {*SAMPLING, "max_tokens"} - {"seed"}
_NO_CAP = -1


def take_settings(fields: Fields, line: int) -> dict[str, Any]:
    """Takes them out of `fields`. What it leaves there is reported as ignored."""
    found = {}
    for name in sorted(fields.keys() & SETTINGS.keys()):
        value = _typed(name, fields[name])
        if name == "max_tokens" and value == _NO_CAP:
            del fields[name]
        elif value is not None and (name not in ("max_tokens", "n") or value > 0):
            found[name] = value
        elif name in _UNMISTAKABLE:
            expected = "a whole number of 1 or more" if name == "max_tokens" else "a number"
            problem = f"expected {expected}, but found {units.describe(fields[name])}"
            raise Malformed(line, f"{name}: {problem}. Mend it, or name it in ignore_fields.")
    if found.keys() == {"user"}:  # alone, it is a data set's column
        return {}
    for name in found:
        del fields[name]
    return found


def _typed(name: str, value: Any) -> Any:
    """None if it is not of that setting's type. A table holds every value as text."""
    readings = [structured(value), value]
    if (number := number_in(value)) is not None:
        readings.insert(0, int(number) if number == int(number) and SETTINGS[name] is int else number)
    if isinstance(value, str):
        readings.append(units.truth_in(value))
    return next((each for each in readings if isinstance(each, SETTINGS[name])), None)
