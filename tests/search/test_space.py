"""Which configs count as inside a space."""

import pytest

from tests.support.studies import definition
from tuner.core.config import Config
from tuner.search.space import Space

OWN_JSON = {"compilation-config": {"custom_ops": ["all"]}}


@pytest.mark.parametrize(
    ("flags", "is_inside"),
    [
        ({"fixed": 1, "x": 2}, True),
        ({"fixed": 1, "x": 5}, True),  # the baseline's own value
        ({"fixed": 1, "x": 3}, False),
        ({"fixed": 1}, False),
        ({"x": 2}, False),
        ({"fixed": 1, "x": 2, "other": 1}, False),
    ],
)
def test_each_change_must_be_one_that_the_space_offers(flags, is_inside):
    space = Space(definition(engine={"flags": {"fixed": 1, "x": 5}}, search={"flags": {"x": [1, 2]}}))
    assert space.contains(Config(flags=flags)) == is_inside


def test_slots_without_the_context_that_they_imply_are_outside():
    engine = {"kind": "llama.cpp", "flags": {"ctx-size": 4096}}
    space = Space(definition(engine=engine, search={"flags": {"parallel": [8]}}))
    assert not space.contains(Config(flags={"ctx-size": 4096, "parallel": 8}))


def test_only_a_json_flag_of_the_default_space_may_be_left_to_the_engine():
    assert Space(definition(engine={"flags": OWN_JSON})).contains(Config())
    search = {"flags": {"compilation-config.mode": [None, 3]}}
    assert not Space(definition(engine={"flags": OWN_JSON}, search=search)).contains(Config())
