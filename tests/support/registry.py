"""A registry on loopback that serves one image, slowly."""

import contextlib
import gzip
import hashlib
import json
import platform
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_TYPE = "application/vnd.docker"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@contextlib.contextmanager
def registry(root, config, delay_s=0):
    """Yields its address. The image is engine:1."""
    layer = root.read_bytes()
    described = {"os": "linux", "architecture": {"x86_64": "amd64"}.get(platform.machine(), "arm64")}
    described |= {"config": config, "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]}}
    blobs = {"container.image.v1+json": json.dumps(described).encode()}
    blobs["image.rootfs.diff.tar.gzip"] = gzip.compress(layer, 0)
    first, *layers = (
        {"mediaType": f"{_TYPE}.{k}", "size": len(b), "digest": _digest(b)} for k, b in blobs.items()
    )
    kind = f"{_TYPE}.distribution.manifest.v2+json"
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "config": first, "layers": layers}).encode()
    served = {f"/v2/engine/blobs/{_digest(blob)}": blob for blob in blobs.values()} | {"/v2/": b"{}"}
    served |= {f"/v2/engine/manifests/{name}": manifest for name in ("1", _digest(manifest))}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in served else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", len(served.get(self.path, b"")))
            self.end_headers()

        def do_GET(self):
            time.sleep(delay_s * self.path.endswith(layers[0]["digest"]))
            self.do_HEAD()
            self.wfile.write(served.get(self.path, b""))

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
