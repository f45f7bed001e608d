"""The commands. Each imports what it needs only when it runs, which keeps `--help` quick."""

from typing import Annotated

import typer

from tuner.cli import checks, fleet, jobs, results, specs, tuning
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


app.command(context_settings={"ignore_unknown_options": True})(tuning.run)
app.command()(tuning.explain)
for _command in (results.status, results.report, results.export, tuning.retune, jobs.submit, jobs.jobs):
    app.command()(_command)
app.command()(fleet.size)
app.command()(fleet.compare)
app.command("import")(specs.import_spec)
for _tool in (checks.bench, checks.plan, checks.doctor, checks.diagnose, specs.specs, specs.schema):
    app.command()(_tool)
