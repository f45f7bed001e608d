import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from tuner import load_spec
from tuner.api.schema import spec_schema
from tuner.quality.answers import _MAX_TOKENS
from tuner.spec.container import SHARED_MEMORY
from tuner.spec.loading import shipped_specs
from tuner.spec.schema import Budget, EngineSection, Search, Spec
from tuner.spec.workload import Workload, complete_workload
from tuner.workload.prompts import PromptPlan

CHECKOUT = Path(__file__).parents[2]
SCHEMA = spec_schema()
VALIDATOR = Draft7Validator(SCHEMA)


def test_the_schema_has_every_key_and_the_committed_copy_is_current():
    Draft7Validator.check_schema(SCHEMA)
    assert SCHEMA["properties"].keys() == Spec.model_fields.keys()
    for section in (EngineSection, Search, Workload, Budget):
        [form] = (
            f
            for f in SCHEMA["properties"][section.__name__.lower().removesuffix("section")]["anyOf"]
            if "properties" in f
        )
        assert form["properties"].keys() == set(section._keys())
    assert json.loads((CHECKOUT / "docs" / "spec.schema.json").read_text()) == SCHEMA, "run `tuner schema`"


def test_every_shipped_spec_and_example_in_the_manual_is_valid():
    manual = "".join(path.read_text() for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")])
    examples = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    specs = [each for each in examples if "model" in each]
    assert len(specs) >= 3
    for spec in (*specs, *(yaml.safe_load(path.read_text()) for path in shipped_specs().values())):
        VALIDATOR.validate(spec)


@pytest.mark.parametrize(
    "mistake",
    ["modle: x", "slo: {ttft: 5}", "prefer: speed", "workload: {input: 5}", "search: {flags: {a: {min: 1}}}"],
)
def test_an_editor_sees_a_mistake(mistake):
    assert not VALIDATOR.is_valid(yaml.safe_load(f"model: m\n{mistake}"))


def stated_defaults(section, prefix=""):
    for key, entry in section.get("properties", {}).items():
        if found := re.search(r"Default: (.*)\.$", entry["description"]):
            yield prefix + key, found[1]
        for form in entry["anyOf"]:
            if all("description" in each for each in form.get("properties", {}).values()):
                yield from stated_defaults(form, f"{prefix}{key}.")


def test_each_default_that_the_schema_states_is_the_real_one():
    stated = dict(stated_defaults(SCHEMA))
    embedded, ranked = (complete_workload(Workload(api=api), None) for api in ("embeddings", "rerank"))
    filled_in_later = {
        "engine.kind": f"{load_spec({'model': 'm'}).engine.kind}, or what the command names",
        "engine.container.shm_size": SHARED_MEMORY,
        "quality.max_tokens": f"{_MAX_TOKENS['chat']} for chat, and else {_MAX_TOKENS['completions']}",
        "workload.image_size": "{}x{}".format(*PromptPlan.image_size),
        "workload.inputs_per_request": f"{embedded.inputs_per_request} and {ranked.inputs_per_request}",
        "workload.concurrency": embedded.concurrency,
        "budget.trials": f"{Budget().trial_limit}, or no limit if a time is given",
    }
    assert {key: stated.pop(key) for key in filled_in_later} == filled_in_later
    values = {key: text for key, text in stated.items() if " " not in text}  # the rest are in words
    assert values.keys() >= {"engine.stall_timeout", "quality.timeout", "soak"}
    assert load_spec({"model": "m"}, values).model_dump() == load_spec({"model": "m"}).model_dump()
