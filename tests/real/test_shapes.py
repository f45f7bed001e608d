"""The count of each known family's parameters, against the model that transformers builds from its config."""

import json
import subprocess
from pathlib import Path

import pytest

from tuner.models.shape import KNOWN_FAMILIES, shape_of

pytestmark = [pytest.mark.real, pytest.mark.long]
BUILD = """
import json, sys, torch, transformers
for family in sys.argv[1:]:
    if family in transformers.CONFIG_MAPPING:
        config = transformers.AutoConfig.for_model(family).get_text_config()
        config.tie_word_embeddings = True
        try:
            with torch.device("meta"):
                count = sum(each.numel() for each in transformers.AutoModel.from_config(config).parameters())
        except Exception as error:
            print(family, repr(error), file=sys.stderr)
        else:
            print(json.dumps([family, config.to_dict(), count], default=str))
"""


def test_shapes_give_the_parameters_that_transformers_builds(vllm):
    python = Path(vllm.command[0]).with_name("python")
    ran = subprocess.run([python, "-c", BUILD, *KNOWN_FAMILIES], capture_output=True, text=True, check=True)
    errors = {}
    for family, config, count in map(json.loads, ran.stdout.splitlines()):
        shape = shape_of(config)
        errors[family] = (
            (shape.layer_parameters + shape.vocabulary * shape.hidden) / count - 1 if shape else 1
        )
    assert {family: round(error, 3) for family, error in errors.items() if abs(error) > 0.02} == {}, (
        ran.stderr
    )
    assert len(errors) >= 45, ran.stderr
