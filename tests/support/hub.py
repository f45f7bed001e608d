"""A model hub that speaks Hugging Face's protocol and ModelScope's."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlparse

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
        if self.is_turned_away():
            return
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

    def is_turned_away(self):
        """The server's `troubles` map a part of a path to the replies that come first. None is silence."""
        for part, replies in getattr(self.server, "troubles", {}).items():
            if part in self.path and replies:
                if trouble := replies.pop():
                    self.reply(trouble[0], {}, trouble[1])
                else:
                    self.rfile.read(1)  # until the client hangs up
                return True
        return False

    def reply(self, status, content, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass
