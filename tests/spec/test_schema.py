import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from tuner.api.schema import spec_schema
from tuner.spec.loading import shipped_specs
from tuner.spec.schema import Budget, EngineSection, Search, Spec
from tuner.spec.workload import Workload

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
