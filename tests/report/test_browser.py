"""The report and the index in headless Chromium."""

import pytest

from tests.support.results import HOSTILE, curve, result_of, searched
from tests.support.studies import definition, fails
from tuner.report.html.index import write_index
from tuner.report.study_files import write_exports

pytestmark = pytest.mark.slow
WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
STUDIES = {
    "500 trials": lambda: searched(500),
    "one trial": lambda: searched(1),
    "no SLO met": lambda: searched(5, slo={"e2e_p95_ms": 10}),
    "nothing works": lambda: result_of(definition(), [({}, fails("environment", HOSTILE))]),
    "hostile names": lambda: result_of(
        definition(model=HOSTILE, search={"flags": {"x": [HOSTILE]}}),
        [({}, curve((1, 10, 100))), ({"x": HOSTILE}, curve((1, 20, 50)))],
    ),
}


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a result's report. Any request for another file, and any error, fails the test."""
    context, trouble = chromium.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    folder = tmp_path / "reports" / "chat" / "gpu"
    own = {(folder / "report.html").as_uri(), (tmp_path / "reports" / "index.html").as_uri()}
    page = context.new_page()
    page.on("request", lambda request: request.url in own or trouble.append(request.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))

    def opened(result, size=WIDE):
        write_exports(folder, result)
        page.set_viewport_size(size)
        page.goto((folder / "report.html").as_uri())
        if result.best or result.nearest_miss:
            page.wait_for_selector("body[data-drawn]")
        return page

    yield opened
    context.close()
    assert not trouble


@pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
@pytest.mark.parametrize("name", STUDIES)
def test_any_study_fits_the_screen_with_its_answer_on_top(show, name, size):
    result = STUDIES[name]()
    page = show(result, size)
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert page.locator("#answer h2").bounding_box()["y"] < size["height"] / 2
    assert page.locator("#trial-table tbody tr").count() == len(result.trials)
    assert page.locator(".chart .scatterlayer .point").count() >= sum(len(t.points) for t in result.trials)
    assert (page.locator("h1").text_content(), page.locator("img").count()) == (result.model, 0)


def click_on(page, trace, action="click"):
    script = "name => document.getElementById('front-chart').data.findIndex(each => each.name === name)"
    dot = (
        page.locator("#front-chart .scatterlayer .trace")
        .nth(page.evaluate(script, trace))
        .locator(".point")
        .first
    )
    dot.scroll_into_view_if_needed()
    box = dot.bounding_box()
    getattr(page.mouse, action)(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_a_dot_shows_its_config_and_the_command_can_be_copied(show):
    page = show(searched(2))
    assert "SLO 6,000" in page.locator("#front-chart .legend").text_content()
    click_on(page, "Baseline")
    page.locator("#chosen-export", has_text="--trial 0 --load 1").wait_for(state="attached")
    assert page.locator("#chosen-changes").text_content() == "the baseline"
    page.select_option("#axis-y", "e2e_p95_ms")
    page.locator("#front-chart .ytitle", has_text="End-to-end").wait_for()
    page.locator("[data-copy=command]").click()
    page.locator("[data-copy=command]", has_text="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()").startswith("vllm serve acme/chat")


def test_a_hostile_flag_is_text_in_a_hover_too(show):
    page = show(STUDIES["hostile names"]())
    click_on(page, "Best", "move")
    assert "x=</script><img" in page.locator("#front-chart .hovertext").text_content()


def test_the_table_sorts_by_number_and_filters(show):
    page = show(searched(30))
    for _ in range(2):
        page.locator("#trial-table th", has_text="Tokens/s").click()
    cells = page.locator("#trial-table tbody td:nth-child(3)").all_text_contents()
    rates = [float(cell.replace(",", "")) for cell in cells if cell]
    assert (rates == sorted(rates, reverse=True), cells[-1], len(rates) > 10) == (True, "", True)
    page.fill("[data-filter]", "out_of_memory")
    assert page.locator("#trial-table tbody tr:visible").count() == len(cells) - len(rates)


def test_the_index_leads_to_the_report(show, tmp_path):
    page = show(STUDIES["hostile names"](), NARROW)
    page.goto(write_index(tmp_path, [], 2.0).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
    page.locator("#studies a").click()
    assert page.locator("h1").text_content() == HOSTILE
