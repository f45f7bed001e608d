"""One attempt at a job, in a process of its own, since Ray allows one run per process.

It reads an order from the socket that it is given, and writes an ending back. When the service
closes that socket or dies, it stops as on Ctrl-C.
"""

import contextlib
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from tuner.api.export import export
from tuner.api.opening import Context
from tuner.api.results import load_result
from tuner.api.retune.request import Request
from tuner.api.retune.together import retune_one
from tuner.api.run import run_specs
from tuner.core import errors
from tuner.core.errors import disk_errors
from tuner.core.files import write_atomically
from tuner.core.interrupts import interrupt_on_signals
from tuner.jobs.admission import retune_overrides, runnable_spec, vet_retune, with_sent_files
from tuner.jobs.attempt import GRACE_S, Order
from tuner.jobs.folders import JobFolder
from tuner.jobs.progress_file import ProgressFile
from tuner.jobs.records import UNFINISHED, EndedBy, Ending, RetuneOptions
from tuner.jobs.sent_files import paths_in
from tuner.report import explanation, phrases
from tuner.report.html.page import headline
from tuner.results.reading import result_in
from tuner.results.result import Result
from tuner.results.retuning import Retuning
from tuner.storage.definition import StoredStudy
from tuner.storage.workspace import Workspace

_LONGEST_MESSAGE = 4000
_ENDED_BY: dict[type[errors.TunerError], EndedBy] = {
    errors.MachineFault: "fault",
    errors.Interrupted: "interrupted",
    errors.OutOfTime: "window",
}
_CHECKED = {
    "unchanged": "The config holds.",
    "faster": "The config is faster.",
    "regressed": "The config has regressed.",
    "broken": "The config is broken.",
    "inconclusive": "The check is inconclusive.",
}


class _Runner:
    def __init__(self, order: Order, interrupt: threading.Event) -> None:
        self._order = order
        self._folder = JobFolder(Path(order.out), order.id)
        self._sent = paths_in(self._folder.path, order.submission.files)
        self._progress = ProgressFile(self._folder)
        self._context = Context(order.storage, order.ray_address, order.ends_at, interrupt, self._progress)

    def run(self) -> Ending:
        options = self._order.submission.retune
        try:
            with disk_errors():
                return self._retune(options) if options else self._tune()
        except errors.TunerError as error:
            why = _ENDED_BY.get(type(error), "finished")
            message = (
                error.cause if why == "fault" else error.without_options
            )  # the service does the resuming
            self._progress.preparing(f"error: {error.cause if why == 'fault' else error}")
            return Ending(why=why, exit_status=error.exit_status, message=message[:_LONGEST_MESSAGE])

    def _tune(self) -> Ending:
        order, out = self._order, self._folder.path
        spec = runnable_spec(order.submission, order.settings, self._sent)
        write_atomically(out / "spec.yaml", yaml.safe_dump(order.submission.content, sort_keys=False))
        context = replace(self._context, spent_s=order.worked_s)
        is_cut = context.clock(spec.budget.time).ends_at is not None  # by the window
        results = run_specs([spec], out, context, list(self._earlier_studies()))
        if not any(result.device for result in results):  # it was stopped before it had opened its studies
            if context.interrupt.is_set() or is_cut:
                return ending_of(results, is_cut)
            with contextlib.suppress(errors.BadInput):  # earlier attempts have used its time up
                results = export(spec.name, out=out, storage=order.storage) or results
        for result in results:
            self._progress.show(result)
        return ending_of(results, is_cut)

    def _retune(self, options: RetuneOptions) -> Ending:
        order, path = self._order, self._folder.path / "submitted" / "result.json"
        path.parent.mkdir(exist_ok=True)
        submitted = result_in(json.dumps(order.submission.content).encode(), "the result.json")
        write_atomically(path, with_sent_files(submitted, self._sent).model_dump_json())
        result = load_result(path)
        engine, old, _ = vet_retune(result, options, order.submission.engine, order.settings, self._sent)
        request = Request(
            path=path,
            overrides=retune_overrides(options, order.settings.engines[engine], order.settings, self._sent),
            trials=options.trials,
            time=options.time,
            check_only=options.check,
            threshold=options.threshold,
            old_engine=old.overrides if old else None,
            stored=old is None,
            accept=options.accept,
            is_of_a_fleet=options.keep_device,
            out=Path(),  # its own folder, so that summaries name no path of this machine
        )
        found = retune_one(request, self._context)
        message = f"{_CHECKED[found.verdict]} {found.reason}"
        if found.search and found.search.verdict == UNFINISHED:
            message = f"Its search is unfinished: {found.search.message}. {message}"
        return Ending(
            why=_why_a_retune_ended(found),
            exit_status=found.exit_status,
            message=message,
            verdict=found.verdict,
        )

    def _earlier_studies(self) -> Iterator[StoredStudy]:
        for each in self._order.earlier_jobs:
            with contextlib.suppress(errors.TunerError, ValueError, OSError):
                workspace = Workspace(JobFolder(Path(self._order.out), each.id).path, each.name, each.storage)
                if workspace.exists:
                    with workspace.reading() as store:
                        found = store.studies(each.name)
                    # Under its own name, that of a like spec would be taken for this very study.
                    for study in found:
                        yield study._replace(definition=study.definition.model_copy(update={"name": each.id}))


def ending_of(results: list[Result], is_cut: bool) -> Ending:
    """Of a search. `is_cut` says that the window ends before its budget does."""
    worst = max(results, key=lambda result: result.exit_status)
    sentences = [] if worst.nearest_miss else [f"{headline(worst)}."]
    if lead := explanation.lead(worst):
        sentences.append(lead)
    sentences.append(phrases.status_line(worst, can_resume=False) if worst.stop else "Its time is used up.")
    title = f"{phrases.title(worst)}: " if len(results) > 1 else ""
    return Ending(
        why=_why_a_search_ended(results, is_cut),
        exit_status=worst.exit_status,
        message=(title + " ".join(sentences))[:_LONGEST_MESSAGE],
        verdict=worst.verdict,
    )


def _why_a_search_ended(results: list[Result], is_cut: bool) -> EndedBy:
    reasons = {result.stop.reason for result in results if result.stop}
    if "interrupted" in reasons:
        return "interrupted"
    if "faults" in reasons:
        return "fault"
    return "window" if is_cut and "time" in reasons else "finished"


def _why_a_retune_ended(found: Retuning) -> EndedBy:
    if found.interrupted:
        return "interrupted"
    if found.out_of_time:
        return "window"
    if found.search and found.search.exit_status == errors.NO_VERDICT:
        stop = found.result.stop if found.result else None
        if stop is None or stop.reason == "faults":
            return "fault"
    return "finished"


def _stop_with(service: socket.socket, interrupt: threading.Event) -> None:
    with contextlib.suppress(OSError):
        service.recv(1)
    interrupt.set()
    time.sleep(GRACE_S)
    os._exit(errors.INTERRUPTED)  # it is stuck, and watchdogs end its engines


def main(socket_number: int, lock_number: int) -> None:
    interrupt = interrupt_on_signals()
    for number in (socket_number, lock_number):
        os.set_inheritable(number, False)
    service = socket.socket(fileno=socket_number)
    if not (line := service.makefile("rb").readline()).endswith(b"\n"):
        return
    threading.Thread(target=_stop_with, args=(service, interrupt), daemon=True).start()
    ending = _Runner(Order.model_validate_json(line), interrupt).run()
    with contextlib.suppress(OSError):
        service.sendall(ending.model_dump_json().encode() + b"\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
