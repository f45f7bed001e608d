"""One retune of twelve results beside twelve of one, on real Ray, four faked cards and the stand-in."""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.fleets import FLAGS, tuned_fleet
from tests.support.lab import Lab, build_nvml, pretend_gpus

RESULTS, CARDS, TARGET = 12, 4, 1 / 3
WORKLOAD = {"input_tokens": 8, "output_tokens": 4, "concurrency": 2, "duration": 1}


def seconds_of(lab: Lab, *arguments: str) -> tuple[float, str]:
    started = time.monotonic()
    said = lab.start("retune", *arguments, "--check").communicate()[0]
    return time.monotonic() - started, said


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder)).on_ray()
        pretend_gpus(lab, build_nvml(lab.folder), *["81559 0 9 NVIDIA H100"] * CARDS)
        flags = {f"model-{number:02}": {"token-ms": 40} for number in range(RESULTS)}
        flags |= {"model-03": {"token-ms": 41}, "model-07": {"token-ms": 40, "old-knob": 1}}
        tuned_fleet(lab, flags, device="H100", max_devices=1, workload=WORKLOAD)
        new = ["--command", lab.build("new", version="2.0.0", flags=FLAGS, slow_with={"41": 2})]
        before = len(lab.notes())
        together_s, said = seconds_of(lab, "deploy", *new)
        between = len(lab.notes())
        apart_s = sum(seconds_of(lab, f"deploy/{name}", *new)[0] for name in flags)
        print(said)
        print(f"One command: {together_s:.0f} s for {between - before} launches.")
        print(f"Twelve commands: {apart_s:.0f} s for {len(lab.notes()) - between} launches.")
    print(f"That is {together_s / apart_s:.2f} of the time (target {TARGET:.2f}).")
    return together_s / apart_s > TARGET or "10 unchanged, 1 regressed, 1 broken" not in said


if __name__ == "__main__":
    sys.exit(main())
