"""`tuner status`."""

from pathlib import Path

from tuner.cli.options import AsJson, Out, Source, Storage


def status(name: Source = None, out: Out = Path(), storage: Storage = None, as_json: AsJson = False) -> None:
    """Show a finished or running study."""
    from tuner.api.results import results_named
    from tuner.report.terminal import print_results

    print_results(results_named(name, out, storage), as_json=as_json, with_trials=True)
