"""Forks the command line for each request, and answers with its pid and then its exit status."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import pkgutil
import select
import socket
import sys
from importlib import import_module

LAZY_IMPORTS = ["tuner.__main__", "tuner.cli.live", "tuner.service.server", "pandas", "plotly.offline"]


def warm_up():
    """Does once what every command would do first."""
    import optuna

    import tuner.api
    from tuner.report.html import rendering

    for name in [
        *(each.name for each in pkgutil.walk_packages(tuner.api.__path__, "tuner.api.")),
        *LAZY_IMPORTS,
    ]:
        import_module(name)
    optuna.storages.RDBStorage("sqlite://").remove_session()
    templates = rendering._environment()
    for name in templates.list_templates(["html"]):
        templates.get_template(name)


def run_command(arguments, env, cwd, preexec_fn, streams):
    from tests.support import exact_figures
    from tuner.__main__ import main

    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if "LAB_EXACT_FIGURES" in env:
        exact_figures.install()
    if preexec_fn:
        preexec_fn()
    sys.argv, sys.stdin = ["tuner", *arguments], open(0, closefd=False)  # noqa: SIM115
    main()


def serve(listener):
    running = {}
    while sys.stdin not in (ready := select.select([sys.stdin, listener, *running], [], [])[0]):
        for sentinel in running.keys() & ready:
            process, client = running.pop(sentinel)
            process.join()
            with client, contextlib.suppress(OSError):
                client.send(b"%d" % process.exitcode)
        if listener in ready:
            client = listener.accept()[0]
            request, streams, *_ = socket.recv_fds(client, 1 << 20, 3)
            process = multiprocessing.get_context("fork").Process(
                target=run_command, args=(*pickle.loads(request), streams)
            )
            process.start()
            for descriptor in streams:
                os.close(descriptor)
            running[process.sentinel] = process, client
            with contextlib.suppress(OSError):
                client.send(b"%d" % process.pid)
    for process, _ in running.values():
        process.kill()


if __name__ == "__main__":
    gc.disable()
    warm_up()
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
