"""Fetching, against a hub on loopback that speaks Hugging Face's protocol and ModelScope's."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest

from tests.support.lab import make_model
from tuner.core.channel import Channel
from tuner.core.errors import ModelUnavailable
from tuner.execution.checkpoints import fetch
from tuner.models.checkpoint import describe
from tuner.models.wanted import Wanted

COMMIT = "c" * 40
FILES = {
    "config.json": b'{"vocab_size": 77, "text_config": {"max_position_embeddings": 99}}',
    "tokenizer.json": b"{}",
    "model.safetensors": b"weights",
    "pytorch_model.bin": b"the same weights again",
    "m-Q4_K_M.gguf": b"four bits",
    "Q8/m-Q8_0-00001-of-00002.gguf": b"eight",
    "Q8/m-Q8_0-00002-of-00002.gguf": b"bits",
    "onnx/model.onnx": b"and again",
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        url = urlparse(self.path)
        sizes = {n: 2**50 if "huge" in url.path and "model" in n else len(data) for n, data in FILES.items()}
        if "missing" in url.path:
            self.reply(404, {}, {"X-Error-Code": "RepoNotFound"})
        elif url.path.endswith("/repo/files"):
            listed = [{"Path": name, "Size": size, "Type": "blob"} for name, size in sizes.items()]
            self.reply(200, {"Code": 200, "Success": True, "Data": {"Files": listed}})
        elif url.path.endswith("/repo"):
            self.reply(200, FILES[parse_qs(url.query)["FilePath"][0]])
        elif "/tree/" in url.path:
            self.reply(
                200, [{"type": "file", "path": n, "size": s, "oid": "0" * 40} for n, s in sizes.items()]
            )
        elif url.path.startswith("/api/"):
            self.reply(200, {"id": "x", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]})
        elif "gated" in url.path and self.headers.get("Authorization") != "Bearer hf_good":
            self.reply(401, {}, {"X-Error-Code": "GatedRepo"})
        else:
            name = url.path.partition(f"{COMMIT}/")[2]
            tag = hashlib.sha1(FILES[name]).hexdigest()
            self.reply(200, FILES[name], {"X-Repo-Commit": COMMIT, "ETag": tag, "X-Linked-Size": sizes[name]})

    do_HEAD = do_GET

    def reply(self, status, content, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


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
