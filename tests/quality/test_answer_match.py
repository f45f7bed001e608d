"""Whether a reply gives the expected answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.quality.answer_match import is_right


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("Paris", "It is **paris**.", "Parisian food"),
        ("New York", "new  york, of course", "York is new"),
        ("北京", "首都是北京。", "首都是南京。"),
        ("C++", "Use C++.", "Use C."),
        (42, "17 + 25 = 42.", "42 is wrong: it is 43"),
        ("1,200", "It costs $1200.00", "12,000"),
        (-3, "So x = \N{MINUS SIGN}3", "5-3"),
        (0, "There are 0.", "0.5"),
        ("7", " 7\nQ: 2 + 2?\nA: 4", "<think>7</think> 8"),
        ("B", "A careful look shows that the answer is (B).", "B is tempting, but the answer is C"),
        ("A", " A. Neon\nQuestion: pick B", "A metal conducts, so B"),
        ("C", "c", "Certainly not"),
        ("B", "A. Neon is no metal.\nB. Iron is.\nAnswer: B", "<think>B"),
        ("1/2", "It is 1 / 2.", "-1/2"),
        ("x > 3", "So x>3", "x < 3"),
        (True, "Yes.", "No, that is not true"),
        (42, " The answer is 42.\n\nQ: What is 1 + 1?", "<think>maybe 42"),
        ({"a": [1, 2]}, 'Here:\n```json\n{"a":[1,2.0]}\n```', '{"b": {"a": [1, 2]}}'),
    ],
)
def test_the_match_forgives_form_and_not_content(answer, right, wrong):
    assert is_right(right, answer, "auto")
    assert not is_right(wrong, answer, "auto")


def test_an_exact_match_takes_no_other_words():
    assert is_right("Paris.\nNext", "paris", "exact")
    assert not is_right("Not Paris", "paris", "exact")


@given(st.one_of(st.integers(-(10**9), 10**9), st.text(min_size=1).filter(str.strip)), st.text())
def test_an_answer_matches_itself_and_no_reply_raises(answer, reply):
    assert is_right(str(answer), answer, "auto")
    assert all(
        is_right(reply, answer, match) in (True, False) for match in ("exact", "number", "choice", "json")
    )
