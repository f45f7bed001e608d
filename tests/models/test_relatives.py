"""Finding quantized siblings and drafts, on a hub on loopback."""

import hashlib
import json
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import pytest

from tests.support import shapes
from tests.support.hub import COMMIT, Hub
from tests.support.lab import pretend_gpus
from tuner.core.channel import Channel
from tuner.execution.checkpoints import find_relatives
from tuner.models.checkpoint import from_config
from tuner.models.wanted import Sought, Wanted

FP8 = shapes.LLAMA_8B | {"quantization_config": {"quant_method": "fp8"}}
AWQ = shapes.quantized(shapes.LLAMA_8B, 4)
DRAFT = {"architectures": ["LlamaForCausalLMEagle3"], "hidden_size": 4096, "vocab_size": 128256}
# Each with its config and its GiB.
REPOSITORIES = {
    "Acme/Chat-8B": (shapes.LLAMA_8B, 15),
    "Acme/Chat-8B-FP8": (FP8, 8.5),
    "Acme/Chat-8B-AWQ": (AWQ | {"num_hidden_layers": 24}, 4),
    "stranger/Chat-8B-4bit": (AWQ, 5.25),
    "stranger/Chat-8B-GGUF": (AWQ, 5),
    "Acme/Chat-8B-Coder-Eagle3": (DRAFT, 1),
    "Acme/Chat-8B_eagle3": (DRAFT | {"hidden_size": 5120}, 1),
    "Acme/EAGLE3-Chat-8B": (DRAFT, 0.75),
}


class Listing(Hub):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.is_turned_away():
            return None
        url = urlparse(self.path)
        query, words = parse_qs(url.query), url.path.removeprefix("/api/models").split("/")
        name = next((each for each in REPOSITORIES if each.lower() == "/".join(words[1:3]).lower()), None)
        if url.path == "/api/models":
            return self.reply(*self.listing(query))
        if name is None:
            return self.reply(404, {}, {"X-Error-Code": "RepoNotFound"})
        config, gib = REPOSITORIES[name]
        files = {
            "config.json": json.dumps(config).encode(),
            "tokenizer.json": b"{}",
            "model.safetensors": self.server.header,
        }
        sizes = {n: len(data) for n, data in files.items()} | {
            "model.safetensors": int(gib * self.server.gib)
        }
        if "/tree/" in url.path:
            return self.reply(
                200, [{"type": "file", "path": n, "size": s, "oid": "0" * 40} for n, s in sizes.items()]
            )
        if url.path.startswith("/api/"):
            return self.reply(200, {"id": name, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]})
        # `plan` reads only the header of weights that are too large to send.
        size = sizes[words[-1]] if sizes[words[-1]] < 2**28 else 2**16
        data = files[words[-1]].ljust(size * (self.command == "GET"))
        tag = hashlib.sha1(name.encode() + files[words[-1]]).hexdigest()
        return self.reply(
            200, data, {"X-Repo-Commit": COMMIT, "ETag": tag, "X-Linked-Size": sizes[words[-1]]}
        )

    do_HEAD = do_GET

    def listing(self, query):
        if not self.server.lists:
            return 403, {}
        is_copies = query.get("filter") == ["base_model:quantized:Acme/Chat-8B"]
        names = [n for n, (c, _) in REPOSITORIES.items() if ("quantization_config" in c) == is_copies]
        return 200, [{"id": name} for name in names if name.startswith(query.get("author", [""])[0])]


@pytest.fixture
def hub(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), Listing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.asked, server.lists, server.gib = [], True, 2**30
        server.header = b"w"
        lab.env = {name: value for name, value in lab.env.items() if not name.startswith("HF_")}
        lab.env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(lab.folder / "hf"),
        }
        (lab.folder / "own.txt").write_text("Summarize the report.\n")
        yield server
        server.shutdown()


def spec_in(lab, **keys):
    workload = {"prompts": "own.txt", "output_tokens": 8, "concurrency": 2, "duration": 0.15}
    usual = {"model": "acme/chat-8b", "device": "auto", "allow_lossy": True, "workload": workload}
    path = lab.spec(**usual | keys)
    path.write_text(path.read_text().replace("search:\n  flags: {}\n", ""))
    return path


def planned(lab, **keys):
    [study] = json.loads(lab.tuner("plan", spec_in(lab, **keys), "--device", "H100", "--json").stdout)[
        "studies"
    ]
    sizes = {each["model"]: each["download_gib"] for each in (*study["alternatives"], *study["drafts"])}
    return study, sizes, " ".join(study["warnings"])


def test_plan_takes_the_publishers_own_with_their_sizes_and_names_the_rest(lab, hub):
    study, sizes, warnings = planned(lab)
    assert sizes == {"Acme/Chat-8B-FP8": 8.5, "Acme/EAGLE3-Chat-8B": 0.75}
    assert study["searched"]["flags"]["model"] == [None, "Acme/Chat-8B-FP8"]
    draft = {
        "method": "eagle3",
        "model": "Acme/EAGLE3-Chat-8B",
        "revision": COMMIT,
        "num_speculative_tokens": 3,
    }
    assert draft in study["searched"]["flags"]["speculative-config"]
    assert "other publishers are left out, such as stranger/Chat-8B-4bit." in warnings
    assert "Acme/Chat-8B-AWQ is not searched: its shapes are not the model's (layers)" in warnings
    assert "Acme/Chat-8B_eagle3 is not searched: its hidden size" in warnings
    assert not list((lab.folder / "hf").rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("keys", "found"),
    [
        ({"allow_publishers": ["Stranger"]}, {"Chat-8B-FP8", "Chat-8B-4bit", "EAGLE3-Chat-8B"}),
        ({"allow_lossy": False}, {"EAGLE3-Chat-8B"}),
        ({"engine": {"pin": ["model", "speculative-config"]}}, set()),
        ({"allow_publishers": False}, set()),
    ],
)
def test_the_spec_says_what_may_be_taken(lab, hub, keys, found):
    assert {name.partition("/")[2] for name in planned(lab, **keys)[1]} == found
    assert any("?" in path and "/chat-8b" not in path for path in hub.asked) == bool(found)


def test_plan_reads_the_header_of_the_weights_on_the_hub(lab, hub):
    header = json.dumps({"layers.0.w": {"dtype": "BF16", "data_offsets": [0, 11 * 2**30]}}).encode()
    hub.header = len(header).to_bytes(8, "little") + header
    assert planned(lab, allow_publishers=False)[0]["weights_gib"] == 11


def test_a_mirror_without_listings_is_asked_for_the_usual_names(lab, hub):
    hub.lists = False
    _, sizes, warnings = planned(lab)
    assert (list(sizes), "Only the usual names" in warnings) == (
        ["Acme/Chat-8B-FP8", "Acme/EAGLE3-Chat-8B"],
        True,
    )


BOTH = ["Acme/Chat-8B-FP8", "Acme/EAGLE3-Chat-8B"]


def searched(lab, **more):
    own = from_config(shapes.LLAMA_8B, 15 * 2**30, source="huggingface", path="", revision=COMMIT)
    wanted = Wanted(model="Acme/Chat-8B")
    sought = Sought(wanted=wanted, checkpoint=own, publishers=[], formats=("fp8",), drafts=True, **more)
    found = find_relatives(Channel(lab.env), sought, {})
    return [*found.siblings, *found.drafts], " ".join(found.notes)


def test_a_passing_rate_limit_loses_nothing(lab, hub):
    parts = ("models/Acme/Chat-8B", "filter=", "Chat-8B-FP8")
    hub.troubles = {part: [(429, {"Retry-After": 1})] for part in parts}
    found, notes = searched(lab)
    assert (found, "rate limit" in notes, any(hub.troubles.values())) == (BOTH, False, False)


@pytest.mark.parametrize(
    ("part", "kept", "words"),
    [
        ("/api/", [], "were not looked for"),
        ("filter=", BOTH, "Quantized copies were not listed"),
        ("Chat-8B-FP8", BOTH[1:], "leaves out Acme/Chat-8B-FP8"),
    ],
)
def test_a_lasting_rate_limit_is_named(lab, hub, part, kept, words):
    hub.troubles = {part: [(429, {"Retry-After": 900})] * 99}
    found, notes = searched(lab)
    assert found == kept
    assert f"{words}, since the hub's rate limit was reached" in notes
    assert "HF_TOKEN" in notes
    assert "gated" not in notes


@pytest.mark.slow
def test_what_was_found_is_kept_when_a_listing_and_a_sibling_hang(lab, hub):
    hub.troubles = {"search=": [None] * 9, "Chat-8B-AWQ": [None] * 9}
    found, notes = searched(lab, limit_s=15)
    assert found == BOTH
    assert "Drafts were not listed, since the hub did not answer in time" in notes
    assert "leaves out Acme/Chat-8B-AWQ, since the hub did not answer in time" in notes


def test_a_sibling_with_only_its_config_cached_is_found_or_named(lab, hub):
    repository = lab.folder / "hf/hub/models--Acme--Chat-8B-FP8"
    for name, text in {"refs/main": COMMIT, f"snapshots/{COMMIT}/config.json": json.dumps(FP8)}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    assert searched(lab)[0] == BOTH
    lab.env["HF_HUB_OFFLINE"] = "1"
    found, notes = searched(lab)
    assert (found, "leaves out Acme/Chat-8B-FP8" in notes) == ([], True)


def test_for_a_folder_it_says_what_was_not_looked_for(lab, hub):
    assert (
        "Quantized checkpoints and EAGLE drafts were not looked for" in planned(lab, model=str(lab.model))[2]
    )
    assert not hub.asked


@pytest.mark.slow
def test_a_run_fetches_and_serves_them_and_goes_on_without_the_hub(lab, hub, nvml):
    hub.gib = 2**21
    pretend_gpus(lab, nvml, "81559 0 9 NVIDIA H100")
    flags = ["host", "port", "served-model-name", "max-model-len", "speculative-config"]
    engine = {"command": lab.build("vllm", version="0.32.0", flags=flags)}
    spec = spec_in(lab, model="Acme/Chat-8B", engine=engine, budget={"trials": 12, "stop_early": False})
    lab.tuner("run", spec)
    launched = " ".join(" ".join(each["argv"]) for each in lab.notes())
    assert all(
        f"models--Acme--{name}/snapshots/{COMMIT}" in launched for name in ("Chat-8B-FP8", "EAGLE3-Chat-8B")
    )
    lab.env["HF_HUB_OFFLINE"] = "1"
    assert "Only the cache was read" in lab.tuner("run", spec).stderr
    assert all(trial["in_space"] for trial in lab.result()["trials"])
