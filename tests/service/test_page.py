"""The service's page in headless Chromium, as a new user works with it."""

import pytest

from tests.support.ended_jobs import add_job, add_regressed_check, tuned
from tests.support.lab import STAND_IN, wait_until
from tests.support.page import NARROW, WIDE, copied, opened_by, signed_in, sticking_out
from tests.support.service import Service

SIZES = [pytest.param(NARROW, id="narrow"), pytest.param(WIDE, id="wide", marks=pytest.mark.long)]
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("size", SIZES)]
TWO_ENGINES = {"stable": {"command": STAND_IN}, "next": {"command": STAND_IN}}


def test_cancel_stays_on_its_job_and_the_same_text_can_be_submitted_again(lab, chromium, size):
    service = Service(lab, engines=TWO_ENGINES)
    (lab.folder / "hold").touch()
    first = service.submit(
        "first", flags={"token-ms": 5}, search={"behave": ["hold"]}, slo={"e2e_p95_ms": 900}
    )
    service.when(first, lambda job: "trial 1: measuring" in job["message"])
    with signed_in(chromium, f"{service.url}/", size) as page:
        page.wait_for_selector("#job-asked:has-text('e2e_p95_ms: 900')")
        second = service.submit("second", flags={"behave": "hold"})
        page.click("#cancel")
        service.when(second, lambda job: job["state"] == "running")
        page.wait_for_selector("#jobs a:has-text('second') .tag.running")
        assert page.text_content("#job-title").startswith("firstcancelled")
        assert not page.is_visible("#cancel")
        page.wait_for_selector(".study td .tag:text-is('cancelled')")
        assert "fail" not in page.locator(".study td .tag").all_text_contents()
        report = opened_by(page, "#studies >> text=Open the report").inner_text("main")
        for said in (report, service.get(f"jobs/{first}/files/report.html").text.partition("<script")[0]):
            assert "its job was cancelled" in said
            assert "cut short" in said
            assert not [
                words for words in ("Keep the baseline", "resumes", "\u00d7 unknown") if words in said
            ]
        service.http.delete(f"/api/jobs/{second}")

        page.select_option("#engine", "next")
        page.fill("#spec", draft := service.spec("again"))
        page.route("**/api/jobs", lambda route: route.abort(), times=1)
        page.wait_for_selector("#trouble")
        page.wait_for_selector("#trouble", state="hidden")
        assert page.input_value("#engine") == "next"
        page.reload()
        page.wait_for_selector("#signed-in")
        assert page.input_value("#spec") == draft
        assert page.input_value("#engine") == "next"
        for count in (1, 2):
            page.click("#submit")
            page.locator("#jobs a:has-text('again') .tag.done").nth(count - 1).wait_for()
        page.wait_for_selector(".study circle")
        assert sticking_out(page) == []
        page.click("text=Sign out")
        page.wait_for_selector("#sign-in")
        assert page.evaluate("sessionStorage.length") == 0


def test_the_first_view_is_the_record_of_best_configs(lab, chromium, size, tmp_path):
    service = Service(lab)
    other = {"input_tokens": 16, "output_tokens": 4, "concurrency": 2, "duration": 0.15}
    jobs = [service.submit("chat", flags={"token-ms": 30}), service.submit("other", workload=other)]
    jobs.append(service.submit("chat", flags={"token-ms": 30}, search={"token-ms": [5]}))
    assert [service.ended(job)["state"] for job in jobs] == ["done"] * 3
    with signed_in(chromium, f"{service.url}/", size) as page:
        newest = page.locator("#bests > li").first
        assert newest.bounding_box()["y"] < size["height"] / 2
        assert page.locator("#bests > li").count() == 2
        assert all(
            words in newest.inner_text() for words in ("not confirmed", "vllm", "8 tokens in", "1 earlier")
        )
        page.fill("#search", "TOKEN-MS=5 tiny")
        assert page.locator("#bests > li:visible").count() == 1
        newest.locator("summary").click()
        assert "--token-ms 5" in copied(page, "#bests >> text=Copy")
        assert "too few" in " ".join(newest.locator(".warning").all_text_contents())
        assert sticking_out(page) == []

        report = opened_by(page, "#bests >> text=Open the report")
        assert "--token-ms 5" in copied(report, "#chosen >> text=Copy")
        upwards = report.text_content("#front-chart .ytitle")
        for box in newest.locator("input").all():
            box.check()
        assert opened_by(page, "text=Compare 2").text_content("h1") == "2 studies, side by side"
        page.click("text=Size a fleet")
        page.fill("[name=rate]", "2000")
        page.click("text=Size it")
        assert int(page.text_content("#sizing td")) > 1
        page.click("#sizing >> text=Close")

        page.click(f"#bests a[href='#job={jobs[2]}']")
        assert upwards == "Tokens/s per device"
        assert page.get_attribute(".study svg", "aria-label") == "throughput against e2e_p95_ms"
        page.click("#remove")
        page.wait_for_selector("#refusal:has-text('current best')")
        page.click(replaced := f"#jobs a[href='#job={jobs[0]}']")
        page.wait_for_selector(f"#job-title:has-text('{jobs[0]}')")
        page.click("#remove")
        page.wait_for_selector(replaced, state="detached")

        page.click("#bests button:text-is('Retune')")
        page.check("[name=check]")
        page.click("text=Submit the retune")
        page.wait_for_selector("#job-title:has-text('retune')")


def test_neither_a_regressed_config_nor_an_unfinished_job_is_green(lab, chromium, size):
    result = tuned(930)
    add_job(lab.folder / "served", "chat", result)
    add_regressed_check(lab.folder / "served", result, "new")
    service = Service(lab)
    (lab.folder / "hold").touch()
    cut = service.submit("cut", search={"behave": ["hold"]})
    wait_until(lambda: lab.notes("held"))
    service.http.delete(f"/api/jobs/{cut}")
    service.ended(cut)
    with signed_in(chromium, f"{service.url}/", size) as page:
        page.wait_for_selector("#bests summary")
        assert page.locator("#bests summary .tag").all_text_contents() == ["regressed on new"]
        assert page.locator(f"#jobs a[href='#job={cut}'] .tag").all_text_contents() == [
            "cancelled",
            "unfinished",
        ]
        page.click("#bests summary")
        page.click("text=Retuned on new")
        page.wait_for_selector("#job-title:has-text('retune')")
