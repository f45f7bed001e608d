"""A stand-in for `vllm serve` that streams, stalls, dies and leaves children, as `--behave` says.

It notes each launch in $STAND_IN_DIR/launches.jsonl. While a file named `hold` is there, a launch
with `--behave hold` answers no request, unless it is the first to find `pass-once`.
With `--headless` it is a rank that joins a head, and does as `--follower` says.
"""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_DIR"])
VERSION = (FOLDER / "version").read_text() if (FOLDER / "version").exists() else "0.1.0"
# One of several builds: its `version`, `slowness`, `slow_with` a token-ms, `flags`, `behave`, `garbles`.
BUILD = json.loads(os.environ.get("STAND_IN_BUILD", "{}"))
BUILD.setdefault("slowness", float(os.environ.get("STAND_IN_SLOWNESS", 1)))
VERSION = BUILD.get("version", VERSION)
DEATHS = {
    "oom": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
    "no-library": "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory",
    "unsupported": "ValueError: head size 80 is not supported by this kernel",
    "port-taken": "OSError: [Errno 98] Address already in use",
    "busy": "ValueError: Free memory (70/80 GiB) on startup is less than desired GPU memory utilization",
    "crash": "RuntimeError: CUDA error: an illegal memory access was encountered",
}
NATURAL_TOKENS = 3  # of an answer that is left to stop by itself
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
TITLED = "import ctypes, os, time; ctypes.CDLL(None).prctl(15, b'VLLM::Worker'); os.close(1); time.sleep(600)"


def parse(words):
    flags, name = {}, "model"
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            flags[name] = value or True
        else:
            flags[name] = word
    return flags


def note(name, **facts):
    with (FOLDER / name).open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), "at": time.time(), **facts}) + "\n")


def listing(folder):
    return sorted(os.listdir(folder)) if os.path.isdir(str(folder)) else None


def prompt_tokens(request):
    """A word is a token, and the chat template adds seven."""
    if "messages" in request:
        return 7 + sum(len(str(message["content"]).split()) for message in request["messages"])
    prompt = request["prompt"]
    return len(prompt.split() if isinstance(prompt, str) else prompt)


def die(reason):
    prefix = "(EngineCore pid=77) ERROR 01-02 03:04:05 [core.py:9] "
    for line in ("Traceback (most recent call last):", '  File "core.py", line 9', DEATHS[reason]):
        print(prefix + line)
    print("RuntimeError: Engine core initialization failed. See root cause above.", flush=True)
    note("deaths.jsonl")
    os._exit(1)


def meeting_place(flags):
    address = flags.get("master-addr") or flags.get("data-parallel-address")
    return address and (address, int(flags.get("master-port") or flags["data-parallel-rpc-port"]))


def follow(flags):
    """Like vLLM's workers, it goes on running after an error in a step."""
    if flags.get("follower") in DEATHS:
        die(flags["follower"])
    while (head := socket.socket()).connect_ex(meeting_place(flags)):
        time.sleep(0.05)
    while head.recv(1):
        if flags.get("follower") == "assert":
            print('Traceback (most recent call last):\n  File "w.py", line 9\n    assert tensors is not None')
            print("AssertionError", flush=True)
            head.sendall(b"!")
    sys.exit("RuntimeError: Connection closed by peer")


async def lead(flags):
    """Waits for the other ranks, and gives a way to tell them of each request."""
    if not meeting_place(flags):
        return []
    nodes = int(
        flags.get("nnodes") or int(flags["data-parallel-size"]) // int(flags["data-parallel-size-local"])
    )
    followers = []

    async def joined(reader, writer):
        followers.append(writer)
        print(
            "KeyError: 'cmpl-1'" if await reader.read(1) else "RuntimeError: Connection closed by peer",
            flush=True,
        )
        os._exit(1)

    await asyncio.start_server(joined, *meeting_place(flags))
    while len(followers) < nodes - 1:
        await asyncio.sleep(0.05)
    return followers


class Server:
    def __init__(self, flags, behaviour, followers=()):
        self.followers = followers
        own = Path(flags["model"], "faults")  # a checkpoint's, which outrank the flags
        flags = flags | (json.loads(own.read_text()) if own.is_file() else {})
        self.flags, self.behaviour, self.requests = flags, behaviour, 0
        self.up_since = time.monotonic()
        self.slots = asyncio.Semaphore(int(flags.get("max-num-seqs", 1000)))

    async def connection(self, reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                first, *lines = head.decode().strip().split("\r\n")
                headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                await self.answer(first.split()[1], headers, body, writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def answer(self, path, headers, body, writer):
        def reply(status, content):
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            writer.write(b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%s" % (status, len(data), data))

        if path == "/metrics":
            return reply(200, self.metrics())
        if path == "/openapi.json" and "knows-cache-salt" in self.flags:
            schema = {"properties": {"cache_salt": {"type": "string"}}}
            return reply(200, {"components": {"schemas": {"ChatCompletionRequest": schema}}})
        if path.endswith(("/embeddings", "/rerank")):
            return reply(200, await self.pooled(json.loads(body)))
        if not path.endswith("/completions"):
            model = {"id": self.flags["served-model-name"]}
            model |= {"max_model_len": int(fitted)} if (fitted := self.flags.get("fits-context")) else {}
            return reply(200, {"version": VERSION, "data": [model]})
        request = json.loads(body)
        key = self.flags.get("api-key") or os.environ.get("VLLM_API_KEY")
        if key and headers.get("authorization") != f"Bearer {key}":
            return reply(401, {"error": "Unauthorized"})
        served = (self.flags["served-model-name"], self.flags.get("lora-modules"))
        if request["model"] not in served or self.behaviour == "reject":
            return reply(400, {"error": "This request is refused"})
        if not request.get("stream"):
            return reply(200, self.greedy_answer(request))
        if self.behaviour == "text-only" and isinstance(request.get("prompt"), list):
            return reply(400, {"error": "The prompt must be text"})
        self.requests += 1
        for follower in self.followers:
            follower.write(b".")
        if self.flags.get("record"):
            note("requests.jsonl", **request)
        if prompt_tokens(request) > int(self.flags.get("oom-beyond", 10**9)):
            die("oom")
        if prompt_tokens(request) > int(self.flags.get("refuse-beyond", 10**9)):
            return reply(400, {"error": f"The prompt is too long: {request.get('messages', '')}"})
        if (self.behaviour == "flaky" and self.requests % 4 == 0) or str(self.requests) == self.flags.get(
            "fail-request"
        ):
            return reply(500, {"error": "Try again"})
        if self.requests > 3:
            await self.misbehave()
        async with self.slots:
            return await self.stream(request, writer)

    async def pooled(self, request):
        """Each text takes one token's time, and its vector depends on the text alone."""
        if self.flags.get("record"):
            note("requests.jsonl", **request)
        texts = request.get("input") or [f"{request['query']} {each}" for each in request["documents"]]
        texts = [texts] if isinstance(texts, str) else texts
        async with self.slots:
            await asyncio.sleep(len(texts) * float(self.flags.get("token-ms", 5)) / 1000)
        sign = -1 if "garble" in self.flags else 1
        items = [
            {"index": index, "embedding": [sign * len(text), 1.0], "relevance_score": sign / len(text)}
            for index, text in enumerate(texts)
        ]
        usage = {"prompt_tokens": sum(2 + len(text.split()) for text in texts)}
        return {"data" if "input" in request else "results": items, "usage": usage}

    def metrics(self):
        counts = {"num_preemptions": self.requests, "prefix_cache_queries": 4 * self.requests}
        counts["prefix_cache_hits"] = self.requests
        gauges = {"num_requests_running": 3, "num_requests_waiting": 2, "kv_cache_usage_perc": 0.25}
        shown = "".join(f'vllm:{n}{{engine="{e}"}} {v}\n' for n, v in gauges.items() for e in (0, 1))
        size = self.flags.get("forced-block-size", self.flags.get("block-size", 16))
        info = f'vllm:cache_config_info{{block_size="{size}",cache_dtype="auto"}} 1.0\n'
        return (
            shown * ("gauges" in self.flags)
            + info * ("kv-cache-dtype" not in self.flags)
            + "".join(f'vllm:{name}_total{{engine="0"}} {count}.0\n' for name, count in counts.items())
        )

    def greedy_answer(self, request):
        """Its words follow from their place in the text. Another dtype swaps a few that are tied.

        Flags give `nonsense-from` a token, `differs-every` so many, and
        `wrong-every` so many sums.
        """
        faults = self.flags | BUILD
        prompt = request["messages"][-1]["content"] if "messages" in request else request["prompt"]
        note("answers.jsonl", prompt=prompt[:40], model=self.flags["model"])
        if found := re.fullmatch(r"What is (\d+) \+ (\d+)\?", prompt):
            is_wrong = int(found[1]) % int(faults.get("wrong-every", 10**9)) == 0
            text = f"That makes {int(found[1]) + int(found[2]) + is_wrong}."
            return {"choices": [{"message": {"content": text}} if "messages" in request else {"text": text}]}
        is_garbage = faults.get("kv-cache-dtype") == "broken" or faults.get("garbles") or "garble" in faults
        said, steps = len(re.findall(r" w\d", prompt)), []
        for written in range(min(request["max_tokens"], max(1, int(faults.get("answer-tokens", 64)) - said))):
            place = said + written
            likely = {f" w{place}": -0.5, f" w{place}b": -0.5 if place % 25 == 3 else -2.0}
            differs = (place + 1) % int(faults.get("differs-every", 10**9)) == 0
            if is_garbage or written >= int(faults.get("nonsense-from", 10**9)):
                likely = {"!": -0.1, "?": -3.0}
            elif differs or ("dtype" in faults and place % 25 == 3):
                likely = dict(zip(reversed(likely), likely.values(), strict=True))
            steps.append(likely)
        tokens = [next(iter(likely)) for likely in steps]
        detail = None if "no-logprobs" in faults else {"tokens": tokens, "top_logprobs": steps}
        return {"choices": [{"text": "".join(tokens), "logprobs": detail}]}

    async def misbehave(self):
        if self.behaviour == "crash-under-load":
            die("crash")
        if self.behaviour == "spin-under-load":
            while True:
                pass
        if self.behaviour == "hold" and (FOLDER / "pass-once").exists():
            self.behaviour = "serve"
            (FOLDER / "pass-once").unlink()
        if self.behaviour in ("stall", "hold"):
            note("held.jsonl", node=os.environ.get("STAND_IN_NODE"))
        while self.behaviour == "stall" or (self.behaviour == "hold" and (FOLDER / "hold").exists()):
            await asyncio.sleep(0.2)

    async def stream(self, request, writer):
        def send(event):
            data = f"data: {event}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))

        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        count, started = request.get("max_tokens", NATURAL_TOKENS), time.monotonic()
        count = count if request.get("ignore_eos") else min(count, NATURAL_TOKENS)
        count = min(count, int(self.flags.get("cuts-answers-at", count)))
        scale = BUILD["slowness"] * BUILD.get("slow_with", {}).get(self.flags.get("token-ms"), 1) / 1000
        scale *= 3 if time.monotonic() - self.up_since > float(self.flags.get("slows-after", "inf")) else 1
        first_s, token_s = (float(self.flags.get(name, 5)) * scale for name in ("ttft-ms", "token-ms"))
        if "messages" in request:
            send(json.dumps({"choices": [{"delta": {"role": "assistant", "content": ""}}]}))
        output = {"delta": {"content": "x"}} if "messages" in request else {"text": "x"}
        for index in range(count):
            await asyncio.sleep(started + first_s + index * token_s - time.monotonic())
            send(
                json.dumps(
                    {"choices": [output | {"finish_reason": "length" if index == count - 1 else None}]}
                )
            )
        read = min(prompt_tokens(request), int(self.flags.get("cuts-prompts-at", 10**9)))
        usage = {"prompt_tokens": read, "completion_tokens": count}
        send(json.dumps({"choices": [], "usage": usage}))
        send("[DONE]")
        writer.write(b"0\r\n\r\n")


async def serve(flags, behaviour):
    server = await asyncio.start_server(
        Server(flags, behaviour, await lead(flags)).connection,
        flags["host"],
        int(flags["port"]),
        backlog=4096,
    )
    print("INFO 01-02 03:04:05 [kv.py:1] Available KV cache memory: 1.5 GiB")
    print("INFO 01-02 03:04:05 [kv.py:1] GPU KV cache size: 12,345 tokens")
    print("INFO:     Application startup complete.", flush=True)
    await server.serve_forever()


def main():
    if not os.environ.get(os.environ.get("STAND_IN_NEEDS", "PATH")):
        sys.exit("RuntimeError: Failed to infer device type")
    if "--version" in sys.argv:
        return print(VERSION)
    if sys.argv[-1].startswith("--help"):
        note("helps.jsonl")
        print(*(f"  --{name} VALUE" for name in BUILD.get("flags", [])), sep="\n")
        return print((FOLDER / "help").read_text() if (FOLDER / "help").exists() else "")
    flags = parse(sys.argv[2:])
    if unknown := [name for name in flags if name not in BUILD.get("flags", flags) and name != "model"]:
        sys.exit(f"vllm: error: unrecognized arguments: --{unknown[0]}")
    behaviour = BUILD.get("behave") or flags.get("behave", "serve")
    if (FOLDER / "behave").exists():
        behaviour = (FOLDER / "behave").read_text()
    if behaviour == "port-taken-once" and not (FOLDER / "port-was-taken").exists():
        (FOLDER / "port-was-taken").touch()
        behaviour = "port-taken"
    if int(flags.get("max-num-seqs", 0)) > int(flags.get("oom-above", 10**9)):
        behaviour = "oom"
    if os.getpid() == 1:  # a container's first process gets only the signals that it handles, as vLLM does
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    children = []
    if flags.get("children"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN if flags["children"] == "stubborn" else signal.SIG_DFL)
        worker = subprocess.Popen([sys.executable, "-S", "-c", TITLED], stdout=subprocess.PIPE)
        worker.stdout.read()  # until it has its title
        children.append(worker.pid)
        children.append(subprocess.Popen([sys.executable, "-S", "-c", STUBBORN], start_new_session=True).pid)
    note(
        "launches.jsonl",
        argv=sys.argv[1:],
        flags=flags,
        env=dict(os.environ),
        children=children,
        cores=sorted(os.sched_getaffinity(0)),
        nice=os.nice(0),
        sees={
            "model": listing(flags.get("model")),
            "cache": listing(Path(os.environ.get("VLLM_CACHE_ROOT", "/none/x")).parent),
        },
    )
    print(f"INFO 01-02 03:04:05 [utils.py:1] non-default args: {flags} {os.environ.get('HF_TOKEN')}")
    print("WARNING 01-02 03:04:05 [utils.py:2] This can cause errors like `OSError: [Errno 24]`", flush=True)
    if "headless" in flags:
        follow(flags)
    if behaviour in DEATHS:
        die(behaviour)
    if behaviour == "give-up":
        print(f"EngineCore failed to start.\n{DEATHS['oom']}", flush=True)
        note("deaths.jsonl")
    if behaviour in ("hang", "give-up"):
        time.sleep(600)
    flags["taken"] = b"x" * (int(flags.get("take-mib", 0)) << 20)
    compiled_at = time.monotonic() + float(flags.get("compile-s", 0))
    while time.monotonic() < compiled_at:
        pass
    return asyncio.run(serve(flags, behaviour))


if __name__ == "__main__":
    main()
