"""Numbers in a file of questions, as spreadsheets in much of the world save them."""

import pytest

from tuner import BadInput
from tuner.quality.answer_match import is_right
from tuner.quality.questions import read_questions


def answers(tmp_path, written, delimiter):
    rows = [f"question{delimiter}answer", *(f'How many?{delimiter}"{each}"' for each in written)]
    (tmp_path / "q.csv").write_text("\n".join(rows))
    return [question.answers[0] for question in read_questions(tmp_path / "q.csv", "auto")[0]]


@pytest.mark.parametrize(
    ("written", "delimiter", "read"),
    [
        (["1234,5", "2.000", "1,234", "Paris"], ",", ["1234.5", "2000", "1.234", "Paris"]),
        (["2.000", "7"], ";", ["2000", "7"]),
        (["2.000", "0.5", "1,234"], ";", ["2.000", "0.5", "1,234"]),
        (["3.141", "1,234"], ",", ["3.141", "1,234"]),
    ],
)
def test_the_whole_file_says_how_its_numbers_are_written(tmp_path, written, delimiter, read):
    assert answers(tmp_path, written, delimiter) == read


def test_one_that_nothing_settles_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"line 3: its answer 2\.000 may mean 2000 or 2\."):
        answers(tmp_path, ["7", "2.000"], ",")


@pytest.mark.parametrize(
    ("reply", "right"), [("1234.5", True), ("Es sind 1.234,5 Euro.", True), ("5", False)]
)
def test_a_reply_may_be_written_either_way(reply, right):
    assert is_right(reply, "1234.5", "auto") == right
