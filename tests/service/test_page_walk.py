"""One walk through the page, in Chromium."""

from pathlib import Path

import pytest
import yaml

from tests.support.lab import is_alive
from tests.support.service import TOKEN, Service


@pytest.mark.slow
def test_the_page_from_a_pasted_command_to_best_yaml(lab, chromium):
    service, trouble = Service(lab), []
    page = chromium.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(90_000)
    page.on(
        "request",
        lambda request: (
            request.url.removeprefix("blob:").startswith(service.url) or trouble.append(request.url)
        ),
    )
    page.on(
        "console",
        lambda message: (
            message.type == "error" and "401" not in message.text and trouble.append(message.text)
        ),
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(service.url)
    for token, sign in (("wrong", "#trouble:has-text('the token is wrong')"), (TOKEN, "#no-jobs")):
        page.fill("#token", token)
        page.click("text=Sign in")
        page.wait_for_selector(sign)

    page.fill("#spec", f"vllm serve {lab.model} --token-ms 30 --trust-remote-code")
    page.click("text=Make a spec of it")
    page.click("#problems li:has-text('not among the flags') button")
    selected = page.eval_on_selector("#spec", "box => box.value.slice(box.selectionStart, box.selectionEnd)")
    assert (selected.strip(), page.locator("#gutter .faulty").count()) == ("trust-remote-code: true", 1)

    (lab.folder / "hold").touch()
    page.fill("#spec", service.spec(flags={"token-ms": 30, "behave": "hold"}, search={"token-ms": [10]}))
    page.dblclick("#submit")
    page.wait_for_selector(".study tr:has-text('measuring')")
    assert page.locator("circle").count() == 0
    (lab.folder / "hold").unlink()
    page.wait_for_selector("#jobs .tag.done")
    page.wait_for_selector(".study h3 .tag:has-text('unconfirmed')")
    assert (
        page.locator("#jobs li").count(),
        page.locator("circle").count(),
        page.locator("circle.best").count(),
    ) == (1, 4, 1)
    page.click(".study button:has-text('trial 1')")
    page.wait_for_selector("#log:has-text('--token-ms 10')")
    page.click("#close-log")
    with page.expect_download() as download:
        page.click("button:has-text('best.yaml')")
    assert download.value.suggested_filename == "best.yaml"
    assert yaml.safe_load(Path(download.value.path()).read_text())["token-ms"] == 10

    (lab.folder / "hold").touch()
    page.fill("#spec", service.spec("other", flags={"behave": "hold", "served-model-name": "a<img src=x>"}))
    page.click("#submit")
    page.wait_for_selector("#job-title:has-text('other')")
    page.click(".study tr:has-text('measuring') button")
    page.wait_for_selector("#log:has-text('a<img src=x>')")
    page.click("#close-log")
    page.click("#cancel")
    page.wait_for_selector("#job-title .tag.cancelled")
    assert not any(is_alive(launch["pid"]) for launch in lab.notes())
    page.set_viewport_size({"width": 360, "height": 740})
    page.click("#jobs a:has(.tag.done)")
    page.wait_for_selector("circle.best")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("header >> text=API")
    page.wait_for_selector("h3:has-text('POST /api/jobs')")
    assert not trouble
