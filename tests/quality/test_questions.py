"""Reading the user's questions."""

import json

import pytest

from tuner import BadInput, load_spec
from tuner.quality.questions import read_questions


def read(tmp_path, text, name="q.jsonl", match="auto"):
    (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return read_questions(tmp_path / name, match)


ASKED = {"role": "user", "content": "Q?"}


@pytest.mark.parametrize(
    ("record", "content", "answers"),
    [
        ({"prompt": "Q?", "answer": 0}, "Q?", (0,)),
        ({"Question": "Q?", "Answer": "2 + 3 = 5\n#### 5"}, "Q?", ("5",)),
        ({"input": [ASKED], "ideal": ["a", "b"]}, [ASKED], ("a", "b")),
        ({"messages": [ASKED, {"role": "assistant", "content": "yes"}]}, [ASKED], ("yes",)),
        ({"system": "S", "prompt": "Q?", "target": "x"}, [{"role": "system", "content": "S"}, ASKED], ("x",)),
        ({"question": "Q?", "choices": ["x", "y"], "answer": 1}, "Q?\nA. x\nB. y\nAnswer:", ("B",)),
        ({"question": "Q?", "A": "x", "B": "y", "answer": "y"}, "Q?\nA. x\nB. y\nAnswer:", ("B",)),
        (
            {"question": "Q?", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "1"},
            "Q?\nA. x\nB. y\nAnswer:",
            ("A",),
        ),
        ({"question": "Q?", "answers": {"text": ["a", "b"], "answer_start": [0, 5]}}, "Q?", ("a", "b")),
        ({"instruction": "Translate.", "input": "cat", "output": "chat"}, "Translate.\n\ncat", ("chat",)),
        ({"context": "C.", "question": "Q?", "answer": '{"a": 1}'}, "C.\n\nQ?", ({"a": 1},)),
    ],
)
def test_the_usual_shapes_of_a_question(tmp_path, record, content, answers):
    [question], unused = read(tmp_path, record)
    assert question.content == content
    assert question.answers == answers
    assert unused == []


def test_a_spreadsheet_reads_as_json_does_and_unused_fields_are_named(tmp_path):
    table = read(tmp_path, "\ufeffMy evals\r\nPrompt;Answer;Topic\r\nQ?;Paris;maps\r\n;;\r\n", "q.csv")
    assert table == read(tmp_path, {"prompt": "Q?", "answer": "Paris", "topic": "maps"})
    assert table[1] == ["topic"]


@pytest.mark.parametrize(
    ("text", "match", "words"),
    [
        ("", "auto", "holds no questions"),
        ('{"prompt": "a", "answer": 1}\n{"prompt": "b"}', "auto", "line 2: has no 'answer'"),
        ('{"answer": 1}', "auto", "has no 'prompt' or 'messages'"),
        ('"a prompt"', "auto", "expected a record"),
        ('{"prompt": "a", "answer": "Paris"}', "number", "is not a number"),
        ('{"prompt": "a", "choices": ["x", "y"], "answer": 2}', "auto", "not one of its choices"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, match, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, text, match=match)


@pytest.mark.parametrize(
    ("quality", "words"),
    [
        ({"file": "q", "max_drop": 5}, "is a share"),
        ({"max_drop": 0.05}, "needs a 'file' or a 'command'"),
        ({"file": "q", "min_agreement": "80%"}, "counts only without"),
        ({"fiel": "q"}, "Did you mean 'file'"),
        (False, "is no switch"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(quality, words):
    with pytest.raises(BadInput, match=words):
        load_spec({"model": "m", "quality": quality})
