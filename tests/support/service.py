"""A real `tuner serve` in a lab, with the stand-in as its engine."""

from datetime import datetime, timedelta

import httpx
import yaml

from tests.support.lab import STAND_IN, free_port, wait_until

TOKEN = "token-of-the-test"
STAND_IN_FLAGS = ["behave", "token-ms", "ttft-ms", "children"]


def window(opens_in_s, closes_in_s):
    return "-".join(f"{datetime.now() + timedelta(seconds=s):%H:%M:%S}" for s in (opens_in_s, closes_in_s))


def closed_window():
    return window(3 * 3600, 4 * 3600)


class Service:
    def __init__(self, lab, *options, out="served", **settings):
        self.lab, self.out, self._options = lab, lab.folder / out, options
        self.url = f"http://127.0.0.1:{free_port()}"
        lab.env |= {"TUNER_TOKEN": TOKEN, "TUNER_URL": self.url}
        allow = {"flags": STAND_IN_FLAGS, "paths": [str(lab.model)]} | settings.pop("allow", {})
        self.settings = {"engines": {"stand-in": {"command": STAND_IN}}, "allow": allow} | settings
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=30,
            trust_env=False,
        )
        self.start()

    def start(self, **changes):
        self.settings |= changes
        (self.lab.folder / "service.yaml").write_text(yaml.safe_dump(self.settings, sort_keys=False))
        options = ["--config", "service.yaml", "--port", self.url.rpartition(":")[2], "--out", self.out]
        with (self.lab.folder / "service.log").open("a") as log:
            self.process = self.lab.fork("serve", *options, *self._options, stderr=log)
        wait_until(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/healthz").is_success
        except httpx.TransportError:
            return False

    @property
    def log(self):
        return (self.lab.folder / "service.log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0
        assert "Traceback" not in self.log

    def spec(self, name="job", *, flags=None, search=None, engine=None, **rest):
        content = yaml.safe_load(
            self.lab.spec(name, flags=flags, search=search, engine=engine, **rest).read_text()
        )
        if "command" not in (engine or {}):
            del content["engine"]["command"]
        text = yaml.safe_dump({"name": name} | content, sort_keys=False)
        (self.lab.folder / f"{name}.yaml").write_text(text)
        return text

    def post(self, body, route="/api/jobs", key=None, **params):
        return self.http.post(
            route, content=body, params=params, headers={"Idempotency-Key": key} if key else {}
        )

    def submit(self, *arguments, **keys):
        answer = self.post(self.spec(*arguments, **keys))
        assert answer.status_code == 201, answer.text
        return answer.json()["id"]

    def get(self, route, **params):
        answer = self.http.get(f"/api/{route}", params=params)
        assert answer.is_success, answer.text
        return answer

    def job(self, job_id):
        return self.get(f"jobs/{job_id}").json()

    def when(self, job_id, condition, timeout_s=120):
        return wait_until(lambda: condition(job := self.job(job_id)) and job, timeout_s, every_s=0.3)

    def ended(self, job_id, timeout_s=120):
        return self.when(job_id, lambda job: job["ended_at"], timeout_s)

    def result(self, job_id):
        return self.get(f"jobs/{job_id}/files/result.json").json()

    def states(self, job_id):
        return [trial["state"] for trial in self.result(job_id)["trials"]]

    def strays(self):
        return [process for process in self.lab.processes() if process.pid != self.process.pid]
