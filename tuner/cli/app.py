"""The commands. Each imports what it needs only when it runs, which keeps `--help` quick."""

from typing import Annotated

import typer

from tuner.cli.commands import (
    bench,
    compare,
    diagnose,
    doctor,
    explain,
    export,
    import_spec,
    jobs,
    plan,
    production,
    publish,
    report,
    retune,
    run,
    size,
    specs,
    status,
    submit,
)
from tuner.core.version import __version__

app = typer.Typer(
    help="Finds the vLLM flags that serve a model best, by launching and measuring the real server.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None: ...


# In the order that `--help` lists them.
app.command(context_settings={"ignore_unknown_options": True})(run.run)
app.command()(explain.explain)
app.command()(status.status)
app.command()(report.report)
app.command()(export.export)
app.command()(retune.retune)
app.command()(publish.publish)
app.command()(production.capture)
app.command()(production.drift)
app.command()(submit.submit)
app.command()(jobs.jobs)
app.command()(size.size)
app.command()(compare.compare)
app.command("import")(import_spec.import_spec)
app.command()(bench.bench)
app.command()(plan.plan)
app.command()(doctor.doctor)
app.command()(diagnose.diagnose)
app.command()(specs.specs)
app.command()(specs.schema)
