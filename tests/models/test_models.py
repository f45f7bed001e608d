"""Fetching, against a hub on loopback that speaks Hugging Face's protocol and ModelScope's."""

import threading
import time
from email.utils import formatdate
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.hub import COMMIT, FILES, Hub
from tests.support.lab import make_model
from tuner.core.channel import Channel
from tuner.core.errors import ModelUnavailable
from tuner.execution.checkpoints import fetch
from tuner.models.busy_hub import wait_asked_s
from tuner.models.checkpoint import describe
from tuner.models.wanted import Wanted


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        channel = Channel({"HOME": str(tmp_path), "HF_ENDPOINT": url, "MODELSCOPE_ENDPOINT": url})
        server.fetch = lambda model, env=None, **more: fetch(channel, Wanted(model=model, **more), env or {})
        yield server
        server.shutdown()


@pytest.mark.parametrize("modelscope", [False, True])
def test_one_format_is_fetched_once_and_a_broken_download_is_mended(hub, modelscope):
    checkpoint = hub.fetch("acme/chat", modelscope=modelscope)
    folder = Path(checkpoint.path)
    assert sorted(p.name for p in folder.glob("[!.]*")) == [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    ]
    assert (checkpoint.vocabulary, checkpoint.context) == (77, 99)
    assert (checkpoint.revision == COMMIT) != modelscope
    hub.asked.clear()
    assert hub.fetch("acme/chat", modelscope=modelscope) == checkpoint
    assert hub.asked == []
    (folder / "model.safetensors").unlink()
    assert hub.fetch("acme/chat", modelscope=modelscope) == checkpoint


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("acme/missing", "Check its name"),
        ("acme/gated", "accept its terms"),
        ("acme/huge", "GiB free"),
        ("/no/such/folder", "No such file"),
        ("models/no/such", "a folder that exists"),
    ],
)
def test_what_cannot_be_had_says_why(hub, model, words):
    with pytest.raises(ModelUnavailable, match=words):
        hub.fetch(model)


def test_mistrals_own_format_comes_too_even_into_a_cache_that_lacks_it(hub, monkeypatch):
    monkeypatch.setitem(FILES, "params.json", b"{}")
    monkeypatch.setitem(FILES, "consolidated.safetensors", b"as vLLM loads them")
    checkpoint = hub.fetch("acme/chat")
    Path(checkpoint.path, "consolidated.safetensors").unlink()
    assert hub.fetch("acme/chat") == checkpoint
    assert sorted(file.stem for file in Path(checkpoint.path).glob("*.safetensors")) == [
        "consolidated",
        "model",
    ]


def test_a_speculators_verifier_is_where_an_offline_trial_looks_for_it(hub, lab):
    make_model(lab.model, speculators_config={"verifier": {"name_or_path": "acme/chat"}})
    lab.env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(lab.folder / "hub")}
    lab.tuner("run", lab.spec(flags={"lora-modules": ["sql=acme/lora"]}))
    [launch] = lab.notes()
    assert Path(launch["env"]["HF_HUB_CACHE"], "models--acme--chat/refs/main").read_text() == COMMIT
    assert Path(launch["flags"]["lora-modules"].removeprefix("sql="), "model.safetensors").exists()


def test_a_busy_hub_is_asked_again_when_it_says(hub):
    hub.troubles = {"/api/models": [(429, {"Retry-After": 2})], "tokenizer.json": [(503, {})]}
    started = time.monotonic()
    assert Path(hub.fetch("acme/chat").path, "tokenizer.json").exists()
    assert time.monotonic() - started >= 4
    assert not any(hub.troubles.values())


def test_modelscope_is_asked_again_too(hub):
    hub.troubles = {"/repo/files": [(429, {"Retry-After": 1})], "FilePath=model": [(503, {})]}
    assert Path(hub.fetch("acme/chat", modelscope=True).path, "model.safetensors").exists()
    assert not any(hub.troubles.values())


@pytest.mark.parametrize(
    ("part", "reply", "words"),
    [
        ("/api/models", (429, {"RateLimit": '"api";r=0;t=900'}), "rate limit.*wait 900 s.*set HF_TOKEN"),
        ("tokenizer.json", (429, {"Retry-After": 900}), "rate limit.*set HF_TOKEN"),
        ("/tree/", (503, {"Retry-After": 900}), r"hub is failing \(HTTP 503\)"),
        ("/repo/files", (429, {"Retry-After": 900}), "rate limit.*wait 900 s.*set MODELSCOPE_API_TOKEN"),
        ("FilePath=model", (429, {"Retry-After": 0}), "rate limit.*set MODELSCOPE_API_TOKEN"),
    ],
)
def test_a_hub_that_stays_busy_is_called_that(hub, part, reply, words):
    hub.troubles = {part: [reply] * 99}
    with pytest.raises(ModelUnavailable, match=words) as raised:
        hub.fetch("acme/chat", modelscope="MODELSCOPE" in words)
    assert "network" not in str(raised.value)


def test_each_way_to_ask_for_a_wait_is_read():
    assert 500 < wait_asked_s({"retry-after": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert wait_asked_s({"ratelimit": '"pages";r=7;t=90, "api";r=0;t=40', "retry-after": "3"}) == 40
    assert wait_asked_s({"retry-after": "soon"}) == wait_asked_s({}) == 0


@pytest.mark.parametrize("weights", [True, False])
def test_a_snapshot_without_its_config_is_completed(hub, weights):
    checkpoint = hub.fetch("acme/chat", weights=weights)
    Path(checkpoint.path, "config.json").unlink()
    assert hub.fetch("acme/chat", weights=weights).vocabulary == 77


def test_a_cached_config_gives_no_size_but_serves_a_look_without_the_hub(hub):
    hub.fetch("acme/huge", weights=False)
    assert hub.fetch("acme/huge", only_looking=True).weights_gib == 2**20
    offline = hub.fetch("acme/huge", {"HF_HUB_OFFLINE": "1"}, only_looking=True)
    assert (offline.vocabulary, offline.weights_gib) == (77, 0)


def test_some_shards_are_not_the_size_of_the_model(tmp_path):
    (tmp_path / "model-00001-of-00002.safetensors").write_bytes(bytes(2**21))
    assert describe(tmp_path, "folder").weights_gib == 0
    (tmp_path / "model-00002-of-00002.safetensors").write_bytes(bytes(2**21))
    assert describe(tmp_path, "folder").weights_gib == 0.004


def test_a_token_opens_a_gated_model(hub):
    assert hub.fetch("acme/gated", {"HF_TOKEN": "hf_good"}).revision == COMMIT


def test_a_folder_is_known_by_its_contents(tmp_path):
    one, copy, retrained = (make_model(tmp_path / name) for name in "abc")
    (retrained / "model.safetensors").write_bytes(b"WEIGHTS")
    revisions = [describe(folder, "folder").revision for folder in (one, copy, retrained)]
    assert revisions[0] == revisions[1] != revisions[2]


@pytest.mark.parametrize("modelscope", [False, True])
def test_looking_at_a_model_downloads_no_weights(hub, tmp_path, modelscope):
    found = hub.fetch("acme/huge", only_looking=True, modelscope=modelscope)
    assert (found.vocabulary, found.weights_gib) == (77, 2**20)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("modelscope", [False, True])
def test_one_quantization_of_a_gguf_repository_is_fetched_with_all_its_shards(hub, modelscope):
    first = Path(hub.fetch("acme/chat:q8_0", gguf=True, modelscope=modelscope).path)
    assert [file.read_bytes() for file in sorted(first.parent.parent.rglob("*.gguf"))] == [b"eight", b"bits"]
    asked = len(hub.asked)
    assert (hub.fetch("acme/chat:Q8_0", gguf=True, modelscope=modelscope).path, len(hub.asked)) == (
        str(first),
        asked,
    )
    assert hub.fetch("acme/chat", gguf=True, modelscope=modelscope).path.endswith("Q4_K_M.gguf")
    with pytest.raises(ModelUnavailable, match="holds m-Q8_0, m-Q4_K_M"):
        hub.fetch("acme/chat:Q2_K", gguf=True, modelscope=modelscope)
