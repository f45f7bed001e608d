from tuner.core.launch import Answer
from tuner.quality.output_check import garbage


def test_garbage_on_long_prompts_alone_is_caught_and_one_odd_answer_is_not():
    def answers(*odd):
        words = ["!" if n in odd else "a" for n in range(8)]
        return [
            Answer(probe=str(n), text=w, tokens=["x", w], likely=[["x"], [w]]) for n, w in enumerate(words)
        ]

    assert garbage(answers(4), answers()) is None
    assert "2 of 8" in garbage(answers(4, 6), answers())
    assert "an error" in garbage([], answers())
