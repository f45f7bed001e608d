"""Reading questions, matching answers, and the statistics of a drop."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.answers import share_passed
from tuner import BadInput, load_spec
from tuner.core.quality_sample import QualitySample
from tuner.core.secrets import resolve
from tuner.quality.answer_match import is_right
from tuner.quality.gate import Gate
from tuner.quality.questions import read_questions
from tuner.quality.scorer import score_in
from tuner.quality.scores import drop_interval, questions_needed, scores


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
    assert (is_right(right, answer, "auto"), is_right(wrong, answer, "auto")) == (True, False)


def test_an_exact_match_takes_no_other_words():
    assert (is_right("Paris.\nNext", "paris", "exact"), is_right("Not Paris", "paris", "exact")) == (
        True,
        False,
    )


@given(st.one_of(st.integers(-(10**9), 10**9), st.text(min_size=1).filter(str.strip)), st.text())
def test_an_answer_matches_itself_and_no_reply_raises(answer, reply):
    assert is_right(str(answer), answer, "auto")
    assert all(
        is_right(reply, answer, match) in (True, False) for match in ("exact", "number", "choice", "json")
    )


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
    assert (question.content, question.answers, unused) == (content, answers, [])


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


def compared(theirs, ours, max_drop=0.01, *, is_lossy=True):
    gate = Gate(basis="", questions=len(ours), max_drop=max_drop, min_agreement=0)
    [score] = scores(
        gate, *(QualitySample(basis="", right=each) for each in (ours, theirs)), is_lossy=is_lossy
    )
    return score


@pytest.mark.parametrize("baseline", [{"right": "1" + "0" * 299}, {"number": 0}])
def test_a_baseline_that_scores_next_to_nothing_passes_no_config(baseline):
    gate, same = Gate(basis="", max_drop=0.01, min_agreement=0), QualitySample(basis="", **baseline)
    assert [scores(gate, same, same, is_lossy=each)[0].passed for each in (True, False)] == [False, False]


@pytest.mark.parametrize("is_lossy", [True, False])
@pytest.mark.parametrize(
    ("count", "lost", "max_drop", "passed"),
    [
        (25, 1, 0.01, False),
        (50, 2, 0.01, False),
        (25, 1, 0.04, True),
        (1000, 30, 0.03, True),
        (1000, 31, 0.03, False),
    ],
)
def test_a_drop_over_the_limit_refuses_whatever_the_size_of_the_file(count, lost, max_drop, passed, is_lossy):
    score = compared("1" * count, "0" * lost + "1" * (count - lost), max_drop, is_lossy=is_lossy)
    assert (score.lost, score.passed) == (lost, passed)


def test_questions_that_the_baseline_left_unanswered_hide_no_loss():
    score = compared("--11111111", "11-0111111")
    assert (score.count, score.lost, score.gained, score.value, score.passed) == (8, 2, 0, 0.75, False)


def test_a_true_drop_of_three_points_passes_at_most_one_time_in_five():
    assert 0.1 < share_passed(questions=300, flips=0.04, drop=0.03, runs=2000) <= 0.2
    assert share_passed(questions=300, flips=0.04, drop=0, runs=2000) >= 0.74


@pytest.mark.parametrize(("count", "down", "up"), [(30, 0.1, 0.02), (300, 0.04, 0.03), (100, 0.0, 0.0)])
def test_the_interval_covers_the_true_drop(count, down, up):
    rng, covered = random.Random(0), 0
    for _ in range(1000):
        draws = rng.choices("lg=", [down, up, 1 - down - up], k=count)
        low, high = drop_interval(draws.count("l"), draws.count("g"), count)
        covered += low <= down - up <= high
    assert covered >= 930


@given(st.floats(0.005, 0.2))
def test_the_questions_needed_are_enough_where_none_change(max_drop):
    needed = questions_needed(max_drop)
    assert drop_interval(0, 0, needed)[1] <= max_drop + 1e-4 < drop_interval(0, 0, needed // 2)[1]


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
    assert ("s3cr3t" in spec.quality.command, resolve(spec.quality.command, spec.origin.literals)) == (
        False,
        command,
    )


def test_a_retune_holds_agreement_to_what_the_config_had_on_those_prompts():
    gate, earlier = (
        Gate(basis="", max_drop=0, min_agreement=0.9),
        QualitySample(basis="", agreed=[(425, 500)]),
    )
    now = [QualitySample(basis="", agreed=[(agreed, 500)]) for agreed in (422, 380)]
    assert [scores(gate, each, earlier, is_lossy=False)[0].passed for each in now] == [True, False]
