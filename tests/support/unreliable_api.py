"""A proxy for an API server that answers every third request with 429, and cuts each stream short."""

import contextlib
import itertools
import json
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if next(self.server.numbers) % 3 == 0:
            self.server.troubles["refused"] += 1
            self._reply(429, b"{}")
            return
        headers = {"Content-Type": self.headers.get("Content-Type", "application/json")}
        with self.server.api.stream(self.command, self.path, content=body, headers=headers) as answer:
            is_a_stream = any(f"{option}=true" in self.path.lower() for option in ("watch", "follow"))
            if is_a_stream and answer.is_success:
                self._pass_on_for_a_moment(answer)
            else:
                self._reply(answer.status_code, answer.read())

    do_POST = do_PATCH = do_DELETE = do_GET

    def _reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _pass_on_for_a_moment(self, answer):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        try:
            for chunk in answer.iter_bytes():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        except (httpx.ReadTimeout, ConnectionError):
            self.server.troubles["dropped"] += 1

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def unreliable_api(cluster, kubeconfig):
    """Writes a `kubeconfig` that leads to it, and gives a count of the troubles that it has made."""
    config = yaml.safe_load((cluster.folder / "kubeconfig").read_text())
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.numbers, server.troubles = itertools.count(1), Counter()
    server.api = httpx.Client(
        base_url=config["clusters"][0]["cluster"]["server"],
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        verify=ssl.create_default_context(cafile=cluster.folder / "certs/apiserver.crt"),
        timeout=httpx.Timeout(10, read=1.5),
        trust_env=False,
    )
    config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.server_port}"}
    kubeconfig.write_text(json.dumps(config))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server.troubles
    finally:
        server.shutdown()
