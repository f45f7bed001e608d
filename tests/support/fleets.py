"""A repository of stored results, each with a Compose file that serves it, and a mock of a forge's API."""

import json
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.lab import make_model

FLAGS = ["host", "port", "served-model-name", "token-ms", "max-model-len", "api-key", "max-num-seqs"]
WORKLOAD = {"input_tokens": 8, "output_tokens": 4, "concurrency": 2, "duration": 0.15}
FORGE_TOKEN = "token-of-the-forge"


def tuned_fleet(lab, flags_by_name, **keys):
    """Tunes a model of each name on the old engine, and keeps its result in deploy/NAME."""
    engine = {"command": lab.build("old", version="1.0.0", flags=[*FLAGS, "old-knob"])}
    keys = {"workload": WORKLOAD, "confirm": True} | keys
    specs = [
        lab.spec(
            name, model=str(make_model(lab.folder / "models" / name)), engine=engine, flags=flags, **keys
        )
        for name, flags in flags_by_name.items()
    ]
    lab.tuner("run", *specs, "--out", "first")
    for name in flags_by_name:
        [exported] = (lab.folder / "first/reports" / name).iterdir()
        (lab.folder / "deploy" / name).mkdir(parents=True)
        for file in ("result.json", "best.yaml"):
            shutil.copy(exported / file, lab.folder / "deploy" / name)


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class _Forge(BaseHTTPRequestHandler):
    """Just the routes of GitHub and GitLab that comments and pull requests need."""

    def answer(self):
        state, url = self.server, urlsplit(self.path)
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.headers["Authorization"] != f"Bearer {FORGE_TOKEN}":
            return self.reply(401, {"message": "Bad credentials"})
        if url.path.endswith("/user"):
            return self.reply(
                *((200, {"id": 1}) if "/v4/" in url.path else (403, {"message": "Not accessible"}))
            )
        route = re.fullmatch(
            r"/repos/acme/llm/(?:issues/7/(comments)|issues/(comments)/(\d+)|(pulls)(?:/(\d+))?)"
            r"|/api/v4/projects/5/(?:merge_requests/7/(notes)(?:/(\d+))?|(merge_requests)(?:/(\d+))?)",
            url.path,
        )
        if not route:
            return self.reply(404, {"message": "Not Found"})
        kind, *number = filter(None, route.groups())
        records = state.comments if kind in ("comments", "notes") else state.proposals
        if self.command == "GET" and records is state.comments:
            size, page = int(query["per_page"]), int(query["page"])
            return self.reply(200, records[(page - 1) * size : page * size])
        if self.command == "GET":
            branch = query.get("source_branch") or query["head"].removeprefix("acme:")
            return self.reply(200, [each for each in records if each["branch"] == branch and each["is_open"]])
        if self.command == "POST":
            records.append(self.new_record(len(records) + 1, sent))
            return self.reply(201, records[-1])
        record = records[int(*number) - 1]
        record |= sent | {"is_open": sent.get("state") != "closed" and sent.get("state_event") != "close"}
        return self.reply(200, record)

    do_GET = do_POST = do_PATCH = do_PUT = answer

    def new_record(self, number, sent):
        url = f"https://forge.test/change/{number}"
        names = {"id": number, "number": number, "iid": number, "html_url": url, "web_url": url}
        authors = {"user": {"id": 1, "type": "Bot"}, "author": {"id": 1}}
        places = {"source_project_id": 5, "target_project_id": 5, "is_open": True}
        return sent | names | authors | places | {"branch": sent.get("head") or sent.get("source_branch")}

    def reply(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_forge():
    """Over a page of comments is there already, and one of them copies the tuner's marker."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forge) as server:
        someone = {"user": {"id": 2, "type": "User"}, "author": {"id": 2}}
        bodies = ["<!-- tuner: retune -->\nquoted", *["looks good"] * 110]
        server.comments = [{"id": n, "body": body, **someone} for n, body in enumerate(bodies, 1)]
        server.proposals, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
