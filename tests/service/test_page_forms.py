"""The page's forms and notices in Chromium, wide and narrow."""

import json
import re
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.support.ended_jobs import add_job, tuned
from tests.support.hub import Hub
from tests.support.lab import wait_until
from tests.support.page import WIDE, opened_by, signed_in, sticking_out
from tests.support.service import Service, closed_window

PHONE = {"width": 390, "height": 740}
SIZES = [pytest.param(PHONE, id="narrow"), pytest.param(WIDE, id="wide", marks=pytest.mark.long)]
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("size", SIZES)]
COMPOSE = """# Our two models.
services:
  search:
    image: vllm/vllm-openai:latest
    command: acme/embed --token-ms 7
  engine:
    image: vllm/vllm-openai:latest   # soon to be pinned
    command: acme/chat --token-ms 40 --api-key sk-of-production
    environment:
      HF_TOKEN: ${HF_TOKEN}
    ports: ["8001:8000"]
""".replace("\n", "\r\n")
OF_THE_TUNER = re.compile(r"--(set|stored|accept|check|engine|price|slo|force|service|trials?|rate|image)\b")


@pytest.fixture
def hub(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(lab.folder / "hub"),
        }
        lab.env.pop("HF_HUB_OFFLINE", None)
        yield
        server.shutdown()


def test_from_a_compose_file_and_a_log_to_the_changed_compose_file(lab, hub, chromium, size):
    service = Service(lab, allow={"paths": []})
    (lab.folder / "compose.yaml").write_bytes(COMPOSE.encode())
    (lab.folder / "bad.jsonl").write_text('{"prompt": "a"}\n{oops\n{"prompt": "b"}\n')
    (lab.folder / "log.jsonl").write_text(
        "".join(json.dumps({"prompt": f"say {n}"}) + "\n" for n in range(50))
    )
    with signed_in(chromium, f"{service.url}/", size) as page:
        page.set_input_files("#deployment", lab.folder / "compose.yaml")
        page.wait_for_selector("#hint:has-text('2 servers')")
        assert page.is_disabled("#convert")
        assert sticking_out(page) == []
        page.select_option("#pick", "1")
        page.click("#convert")
        page.wait_for_selector("#hint:has-text('Look it over')")
        assert "acme/embed" in page.input_value("#spec")
        page.click("#restore")
        page.wait_for_selector("#hint:has-text('2 servers')")
        assert page.input_value("#spec") == COMPOSE.replace("\r", "")
        page.select_option("#pick", "2")
        page.dblclick("#convert")
        page.wait_for_selector("#hint:has-text('Look it over')")
        assert service.get("jobs").json() == []

        more = "device: cpu\nconfirm: false\nsearch: {flags: {token-ms: [10]}}\n"
        more += "workload: {output_tokens: 4, concurrency: 2, duration: 0.15}\n"
        page.fill("#spec", page.input_value("#spec") + more)
        page.set_input_files("#requests", lab.folder / "bad.jsonl")
        page.wait_for_selector("#problems:has-text('bad.jsonl, line 2')")
        assert "ready" not in page.text_content("#hint")
        page.set_input_files("#requests", lab.folder / "log.jsonl")
        page.wait_for_selector("#hint:has-text('It is ready')")
        page.click("#submit")
        page.wait_for_selector("#jobs .tag.done", timeout=90_000)
        [job] = service.get("jobs").json()
        assert service.result(job["id"])["prompts_digest"]

        page.click("#studies >> text=Put it into your file")
        with page.expect_download() as download:
            page.click("text=Change it")
        assert download.value.suggested_filename == "compose.yaml"
        changed = Path(download.value.path()).read_bytes().decode()
        assert re.sub(r" --revision \w+", "", changed) == COMPOSE.replace("token-ms 40", "token-ms 10")
        assert sticking_out(page) == []
        assert not OF_THE_TUNER.search(page.inner_text("body"))


def test_a_reload_queues_no_duplicate_and_an_outage_is_in_view_until_it_ends(lab, chromium, size):
    service = Service(lab, window=closed_window())
    (lab.folder / "log.txt").write_text("one prompt\nand another\n")
    with signed_in(chromium, f"{service.url}/", size) as page:
        page.fill("#spec", "vllm serve acme/chat -- max-model-len 2048")
        page.wait_for_selector("#problems:has-text('a space after its dashes')")
        page.fill("#spec", "model: acme/chat\nengine: {flags: {kv-cache-dtype: fp9}, command: x}")
        page.wait_for_selector("#problems:has-text('operator')")
        assert not OF_THE_TUNER.search(page.inner_text("body"))
        page.fill("#spec", "model: acme/chat")
        page.set_input_files("#requests", lab.folder / "log.txt")
        for _ in range(2):
            page.click("#submit")
            page.wait_for_selector("#hint:has-text('Submitted as')")
            page.reload()
        assert len(service.get("jobs").json()) == 1

        page.wait_for_selector("#cancel")
        service.stop()
        page.fill("#spec", "model: acme/other")
        page.click("text=Take it off")
        page.wait_for_selector("#problems:has-text('does not answer')")
        page.click("#cancel")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert 0 <= page.wait_for_selector("#trouble").bounding_box()["y"] < size["height"] / 2
        service.start()
        wait_until(lambda: "does not answer" not in page.inner_text("body"))


def test_sizing_comparing_and_removing(lab, chromium, size):
    out = lab.folder / "served"
    earlier = add_job(out, "once", tuned(900))
    add_job(out, "chat", tuned(2800))
    strict = add_job(out, "strict", tuned(300, slo={"e2e_p95_ms": 5000}))
    service = Service(lab)
    with signed_in(chromium, f"{service.url}/", size) as page:
        first, second = (page.locator("#bests > li").nth(place) for place in (0, 1))
        for entry in (first, second):
            entry.locator("summary").click()
        held = []
        page.route(f"**/{strict}/studies/0/size*", lambda route: held.append(route))
        first.get_by_text("Size a fleet").click()
        page.fill("[name=rate]", "2000")
        page.fill("[name=price]", "2.5")
        page.click("text=Size it")
        page.click("#sizing >> text=Close")
        second.get_by_text("Size a fleet").click()
        page.click("text=Size it")
        page.wait_for_selector("#sizing td")
        with page.expect_response("**/size*"):
            held[0].continue_()
        page.wait_for_timeout(200)
        leading = page.locator("#sizing tbody tr").first.inner_text()
        assert all(
            words in leading for words in ("max-num-seqs=2800", "this entry's config", "measured once")
        )
        assert sticking_out(page) == []
        assert not OF_THE_TUNER.search(page.inner_text("#sizing"))
        page.click("#sizing >> text=Close")

        for entry in (first, second):
            entry.locator("> input").check()
        compared = opened_by(page, "text=Compare 2")
        assert compared.locator("#differences tbody th").all_text_contents() == ["limit on e2e p95, ms"]
        assert strict not in compared.inner_text("main")

        page.click(link := f"#jobs a[href='#job={earlier}']")
        page.wait_for_selector("#job-title:has-text('once')")
        page.click("#remove")
        page.wait_for_selector(link, state="detached")
        page.click(link := f"#jobs a[href='#job={strict}']")
        page.wait_for_selector("#job-title:has-text('strict')")
        page.click("#remove")
        assert not OF_THE_TUNER.search(
            page.wait_for_selector("#refusal:has-text('current best')").inner_text()
        )
        page.click("#force")
        page.wait_for_selector(link, state="detached")
    for query in ({}, {"of": "<b>.0.1.f"}):
        answer = httpx.get(f"{service.url}/view/report", params=query, trust_env=False)
        assert (answer.is_client_error, "<h1>There is no report" in answer.text) == (True, True)
