"""The program that reads and downloads models inside a container, run here with this Python."""

import os
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer

import pytest

from tests.support.hub import COMMIT, Hub
from tests.support.lab import make_model
from tuner.models.checkpoint import describe
from tuner.models.inside import outline_in, words_to_fetch, words_to_look
from tuner.models.wanted import Wanted


@pytest.fixture
def inside(tmp_path):
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    hub.asked = []
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "PATH": os.defpath}

    def run(words, **more):
        return subprocess.run(words, env=env | more, capture_output=True, text=True)

    run.asked = hub.asked
    yield run
    hub.shutdown()


def look(inside, model, lasting=()):
    return outline_in(inside(words_to_look(sys.executable, Wanted(model=model), lasting)).stdout.splitlines())


def test_the_outline_of_a_folder_describes_the_same_model(inside, tmp_path):
    model, copy = make_model(tmp_path / "model", hidden_size=64, num_hidden_layers=2), tmp_path / "copy"
    copy.mkdir()
    outline = look(inside, str(model))
    outline.copy_into(copy)
    seen = describe(copy, "folder", outline.revision).model_copy(update={"path": outline.folder})
    assert seen == describe(model, "folder")


def test_weights_are_downloaded_once_where_a_volume_keeps_them(inside, tmp_path):
    outline = look(inside, "acme/chat", [str(tmp_path)])
    assert (outline.revision, outline.is_kept) == (COMMIT, True)
    assert sorted(os.listdir(outline.folder)) == ["config.json", "model.safetensors", "tokenizer.json"]
    inside.asked.clear()
    assert (
        inside([*words_to_fetch(sys.executable, {outline.folder: True}), "echo", "served"]).stdout
        == "served\n"
    )
    assert not inside.asked


def test_without_one_they_are_fetched_before_an_engine_that_stays_offline(inside):
    outline = look(inside, "acme/chat")
    assert (outline.is_kept, outline.files["model.safetensors"][0]) == (False, len("weights"))
    assert "model.safetensors" not in os.listdir(outline.folder)
    words = [*words_to_fetch(sys.executable, {outline.folder: True}), "printenv", "HF_HUB_OFFLINE"]
    assert inside(words, HF_HUB_OFFLINE="1").stdout.splitlines()[-1] == "1"
    assert "model.safetensors" in os.listdir(outline.folder)


@pytest.mark.parametrize(
    ("model", "said"),
    [("/nowhere", "there is no /nowhere"), ("acme/gated", "Error"), ("acme/huge", "it needs 1048576.0 GiB")],
)
def test_what_cannot_be_had_is_an_error(inside, tmp_path, model, said):
    done = inside(words_to_look(sys.executable, Wanted(model=model), [str(tmp_path)]))
    assert done.returncode and said in done.stdout.splitlines()[-1]
