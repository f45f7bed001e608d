"""The user's own scorer."""

import pytest

from tuner import load_spec
from tuner.core.secrets import resolve
from tuner.quality.scorer import score_in


@pytest.mark.parametrize(
    ("lines", "score"),
    [
        (["0.81"], 0.81),
        (["accuracy: 81.5%", "elapsed: 12.5"], 0.815),
        (['{"score": 1}'], 1),
        (["|gsm8k|exact_match|0.81|±|0.01|"], None),
        (["nan"], None),
    ],
)
def test_a_scorers_number_is_read_and_a_table_is_not_guessed_at(lines, score):
    assert score_in(lines) == score


@pytest.mark.parametrize(
    "command",
    [
        "HF_TOKEN=s3cr3t ev",
        "ev --api-key 's3cr3t' {url}",
        "ev --model_args=url={url},api_key=s3cr3t,n=2",
        "ev --api-key=s3cr3t",
    ],
)
def test_a_secret_in_a_scorers_command_is_concealed(command):
    spec = load_spec({"model": "m", "quality": {"command": command}})
    assert "s3cr3t" not in spec.quality.command
    assert resolve(spec.quality.command, spec.origin.literals) == command
