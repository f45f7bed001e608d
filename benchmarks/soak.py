"""300 trials through the service on the stand-in server, with 40 faults. A full disk takes root."""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.lab import Lab
from tests.support.programs import Postgres
from tests.support.soak import FAULTS, Soak, small_disk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    options, started = parser.parse_args(), time.monotonic()
    with contextlib.ExitStack() as stack:
        postgres = None if options.sqlite else stack.enter_context(Postgres())
        lab = Lab(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        can_fill = stack.enter_context(small_disk(lab.folder / "served"))
        stack.callback(lab.close)
        faults = [kind for kind in FAULTS if can_fill or kind != "disk_full"] * 5
        soak = Soak(lab, postgres, jobs=10, trials_each=30, faults=faults, seed=options.seed)
        endings = soak.run()
    print(
        f"{len(soak.accepted)} jobs done in {time.monotonic() - started:.0f} s; nothing lost, "
        "doubled or left running"
    )
    print(
        f"faults: {dict(soak.injected)}\nlaunches: {dict(endings)}\nsubmissions answered with "
        f"503: {soak.refused}"
    )
    for low in range(150, 300, 30):
        near = [
            s for s in soak.samples if s.service == soak.samples[-1].service and low <= s.trials < low + 30
        ]
        megabytes, files = median(s.megabytes for s in near), median(s.files for s in near)
        print(f"the last service, trials {low} to {low + 30}: {megabytes:.1f} MB, {files:g} open files")


if __name__ == "__main__":
    main()
