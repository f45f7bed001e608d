"""How two configs differ."""

from hypothesis import given
from hypothesis import strategies as st

from tuner.core.config import Config, Difference
from tuner.engines.registry import DEFAULT_ENGINE

FLAGS = st.dictionaries(st.sampled_from("abcd"), st.integers(0, 2) | st.lists(st.integers(0, 1), max_size=1))


@given(FLAGS, FLAGS)
def test_its_changes_turn_the_old_config_into_the_new(old, new):
    changes = Config(flags=new).changes_from(Config(flags=old))
    edited = old | {change.name: change.new for change in changes}
    assert {name: value for name, value in edited.items() if value is not None} == new
    assert all(change.old == old.get(change.name) != change.new for change in changes)


def test_to_an_engine_a_default_that_is_written_out_is_no_change():
    old, new = Config(env={"A": "1"}), Config(flags={"dtype": "auto", "max-num-seqs": 8})
    assert [change.name for change in new.changes_from(old)] == ["dtype", "max-num-seqs", "A"]
    assert DEFAULT_ENGINE.flags.changes(new, old) == [
        Difference("max-num-seqs", None, 8),
        Difference("A", "1", None),
    ]
