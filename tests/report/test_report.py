"""What report.html and the index say. tests/real/test_browser.py looks at them in a browser."""

import re
from html import unescape

import pytest

from tests.support.lab import wait_until
from tests.support.results import HOSTILE, curve, result_of, searched
from tests.support.studies import definition, fails
from tuner import BadInput
from tuner.devices.names import imagined
from tuner.report.html.index import write_index
from tuner.report.html.page import report_html
from tuner.report.study_files import write_exports


def text_of(html):
    body = re.sub(r"<(script|style).*?</\1>", "", html, flags=re.DOTALL)
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", body)).split())


def test_the_answer_comes_first_and_failures_are_grouped():
    result = searched(40, slo={})
    text = text_of(report_html(result))
    order = [
        f"{result.gain.ratio:.2f}",
        "async-scheduling (default) true",
        "vllm serve acme/chat",
        "The front",
    ]
    assert [text.index(words) for words in order] == sorted(text.index(words) for words in order)
    assert f"{sum(trial.state == 'pruned' for trial in result.trials)} \u00d7 out_of_memory" in text
    assert HOSTILE in text


@pytest.mark.parametrize(
    ("trials", "words"),
    [
        ([], "Nothing was measured"),
        (
            [({}, fails("environment", "no libcuda", advice="Mend it."))],
            "No config works .* Mend it. .* To reproduce it",
        ),
        ([({}, curve((1, 10, 900)))], "No config meets the SLO .* misses the limit of e2e p95 500 ms"),
        ([({}, curve((1, 10, 100)))], "not finished .* Only the baseline was measured"),
        ([({}, curve((1, 10, 100))), ({"x": 1}, curve((1, 9, 100)))], "Keep the baseline .* No other config"),
    ],
)
def test_it_has_something_to_say_of_any_study(trials, words):
    assert re.search(words, text_of(report_html(result_of(definition(slo={"e2e_p95_ms": 500}), trials))))


def test_the_index_compares_studies_and_prices_their_tokens(tmp_path):
    for device, rate in (("H100", 1000), ("A100", 400), ("L4", 100)):
        study = definition(kind=imagined(device), price={"H100": 3.6, "A100": 9})
        write_exports(tmp_path / "reports" / "a #1" / device, result_of(study, [({}, curve((8, rate, 100)))]))
    (tmp_path / "reports" / "a #1" / "L4" / "result.json").write_text("{")
    html = write_index(tmp_path, [], {"A100": 0.72}).read_text()
    assert re.search(
        "H100.* 1,000 at 8 users 1 at 3.6 an hour .*A100.* 400 at 8 users 0.5 at 0.72", text_of(html)
    )
    assert 'href="./a%20%231/H100/report.html"' in html
    with pytest.raises(BadInput, match="no study ran on a 'H1000'"):
        write_index(tmp_path, [], {"H1000": 2})


def test_a_report_can_be_written_in_mid_study_and_every_run_writes_one(lab):
    (lab.folder / "hold").touch()
    run = lab.fork("run", lab.spec(search={"behave": ["hold"]}, price=2))
    wait_until(lambda: lab.notes("held"))
    report, index = (lab.folder / line for line in lab.tuner("report").stdout.splitlines())
    assert "Running: 1 trial done" in text_of(report.read_text())
    (lab.folder / "hold").unlink()
    assert "report.html" in run.communicate()[0]
    assert "Stopped after 2 trials" in text_of(report.read_text())
    assert re.search("Cost per million tokens .* at 2.0 an hour", text_of(index.read_text()))
