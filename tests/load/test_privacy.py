import json

from hypothesis import given
from hypothesis import strategies as st

from tuner.load.privacy import without_text
from tuner.workload.privacy import without_any_text
from tuner.workload.recorded import Recorded


@given(
    st.lists(st.sampled_from(["secret", "秘密", "Geheimnis", "x9"]), min_size=1),
    st.sampled_from([" ", "\n", ", "]),
)
def test_an_error_keeps_its_cause_and_loses_the_prompt(words, separator):
    text = separator.join(words)
    for echo in (text, repr(text), json.dumps(text), json.dumps(repr(text))):
        said = without_text(
            f"HTTP 400: too long. Got: {echo}", {"messages": [{"role": "user", "content": text}]}
        )
        assert said.startswith("HTTP 400: too long. Got")
        assert not any(word in said for word in (*words, "79d8"))


def test_a_grammar_and_a_line_of_the_engines_log_lose_the_users_text_too():
    assert without_text("bad regex (Jane Doe", {"guided_regex": "(Jane Doe", "n": 2}) == "bad regex ([...]"
    sessions = [(Recorded("I am out of ideas about my divorce"),)]
    said = without_any_text("CUDA out of memory: prompt='I am out of ideas ab", sessions)
    assert said == "CUDA out of memory: prompt='[...]"
