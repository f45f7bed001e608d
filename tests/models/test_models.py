"""Fetching, against a hub on loopback that speaks Hugging Face's protocol and ModelScope's."""

import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.hub import COMMIT, FILES, Hub
from tests.support.lab import make_model
from tuner.core.channel import Channel
from tuner.core.errors import ModelUnavailable
from tuner.execution.checkpoints import fetch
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
