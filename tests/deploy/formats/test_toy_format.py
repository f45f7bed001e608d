"""A format that lives in this file alone is read by `import` and edited by `export --into`."""

import pytest
import yaml

from tests.support.into import OWN, measured
from tuner import BadInput, import_spec
from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.document import at
from tuner.deploy.formats.format import DeploymentFormat
from tuner.deploy.formats.registry import FORMATS

TOY = """\
toybox:
  left:   # ours
    weights: acme/chat
    knobs:
      max-num-seqs: 16   # a guess
      enforce-eager: true
      max-model-len: 4096
"""


class Toybox(DeploymentFormat):
    name = "a toybox"
    keywords = "toybox:"
    can_edit = True

    def find(self, document):
        for name, toy in (at(document.data, "toybox") or {}).items():
            place = ("toybox", name)
            line = document.line_of(place)
            yield Deployment(line, model=toy["weights"], flags=dict(toy["knobs"]), name=name, place=place)

    def set_flags(self, file, flags):
        for name, value in flags.items():
            if value is None:
                file.remove_key(("knobs",), name)
            else:
                file.set_value(("knobs", name), str(value))


@pytest.fixture(autouse=True)
def registered():
    FORMATS.append(Toybox())
    yield
    FORMATS.pop()


def test_import_reads_it():
    assert yaml.safe_load(import_spec(TOY)) == {"model": "acme/chat", "engine": {"flags": OWN}}


def test_into_edits_it(into):
    result = measured({"max-num-seqs": 64, "max-model-len": 4096, "block-size": 32})
    expected = TOY.replace("16", "64").replace("      enforce-eager: true\n", "") + "      block-size: 32\n"
    assert into(TOY, result) == expected


def test_it_gets_the_guards_without_writing_any(into):
    result = measured(OWN | {"max-num-seqs": 64})
    with pytest.raises(BadInput, match="--max-model-len at 8192, and was measured with 4096"):
        into(TOY.replace("4096", "8192"), result)
    shared = TOY.replace("knobs:", "knobs: &knobs") + "  right: {weights: acme/other, knobs: *knobs}\n"
    with pytest.raises(BadInput, match="an anchor shares these settings with 'right'"):
        into(shared, result)


def test_an_edit_that_it_lacks_is_refused_by_its_name(into):
    with pytest.raises(BadInput, match="variables in a toybox can't be changed"):
        into(TOY, measured(OWN, {"VLLM_USE_V1": "1"}))
