"""Writes a study's files: best.yaml, serve.sh, result.json and trials.csv."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from tuner.engines.flag_rules import CHECKPOINT, is_lossy, positive_form
from tuner.engines.kinds import LLAMA, VLLM
from tuner.files import as_comments, locked, safe_name, write_atomically
from tuner.metrics import METRICS
from tuner.records import Config
from tuner.results.result import OperatingPoint, Result
from tuner.results.scripts import assignments, shell_groups, shell_path
from tuner.search.definition import Definition
from tuner.secrets import references

FILES = ("best.yaml", "serve.sh", "trials.csv", "result.json")
_HOW_TO_SERVE = {
    VLLM: "Serve it with: vllm serve --config best.yaml",
    LLAMA: "llama-server reads no such file. Serve these flags with: sh serve.sh",
}
_FIRST_COLUMNS = ("trial", "purpose", "confirms", "state", "concurrency", "request_rate", "on_front")
_LAST_COLUMNS = (
    "requests",
    "caveats",
    "stopped_early",
    "kv_cache_tokens",
    "preemptions",
    "prefix_hit_rate",
    "startup_s",
    "failure_kind",
    "failure_cause",
    "reason",
)


def write_exports(folder: Path, definition: Definition, result: Result) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock"):
        _keep_superseded(folder, definition.fingerprint)
        # First, since it says whose files these are.
        write_atomically(folder / "result.json", result.model_dump_json(indent=1) + "\n")
        write_atomically(folder / "trials.csv", _trials_csv(result))
        if result.best:
            config, notes = _deployed(definition, result.best), _notes(definition, result, result.best)
            write_atomically(folder / "best.yaml", _best_yaml(definition, config, notes))
            write_atomically(folder / "serve.sh", _serve_sh(definition, config, notes), executable=True)
        else:
            (folder / "best.yaml").unlink(missing_ok=True)
            (folder / "serve.sh").unlink(missing_ok=True)


def _keep_superseded(folder: Path, fingerprint: str) -> None:
    try:
        earlier = safe_name(str(json.loads((folder / "result.json").read_bytes())["fingerprint"]))
    except FileNotFoundError:
        return
    except (ValueError, LookupError, TypeError):
        earlier = "unknown"
    if earlier != fingerprint:
        (folder / earlier).mkdir(exist_ok=True)
        for name in FILES:
            if (folder / name).exists():
                (folder / name).replace(folder / earlier / name)


def _deployed(definition: Definition, best: OperatingPoint) -> Config:
    """The measured config, with the user's own serving settings back and the checkpoint pinned."""
    checkpoint = definition.checkpoint_for(Config(flags=best.flags))
    from_hub = checkpoint.source == "huggingface" and definition.build.kind == VLLM
    pinned = {"revision": checkpoint.revision} if from_hub else {}
    return Config(flags=best.flags | pinned | definition.serving.flags, env=best.env | definition.serving.env)


def _notes(definition: Definition, result: Result, best: OperatingPoint) -> list[str]:
    workload, build = definition.workload, definition.build
    chosen = Config(flags=best.flags, env=best.env)
    shown = dict.fromkeys(["throughput", *result.objectives, "ttft_p95_ms", "tpot_p95_ms", *result.slo])
    figures = [f"  {name}: {best.with_interval(name)}" for name in shown if name in best.metrics]
    basis = f"means of {best.launches} launches, with 95% intervals" if best.confirmed else "one launch"
    return [
        f"{best.flags.get(CHECKPOINT, definition.model)} on {best.devices} x {definition.device}, "
        f"{build.kind} {build.version}.",
        f"Verdict: {result.verdict} (trial {best.trial} of study {definition.fingerprint}).",
        *([f"Gain over the baseline: {result.gain}."] if result.gain else []),
        f"Measured at {best.load}, with {workload}.",
        f"Over {best.requests} requests ({basis}):",
        *figures,
        "Throughput is output tokens per second and per device.",
        *["It is lossy: it quantizes what the baseline does not, or is another checkpoint."]
        * is_lossy(chosen, definition.baseline),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]


def _best_yaml(definition: Definition, config: Config, notes: list[str]) -> str:
    # vLLM does not expand ${NAME} in a config file, and a secret's value is never written.
    withheld = {name: value for name, value in config.flags.items() if references(value)}
    flags = positive_form({name: value for name, value in config.flags.items() if name not in withheld})
    notes = [*notes, "", _HOW_TO_SERVE[definition.build.kind]]
    if config.env:
        notes += [
            "It needs this environment, which serve.sh sets:",
            *(f"  export {a}" for a in assignments(config)),
        ]
    if withheld:
        added = shell_groups(definition.build, "", Config(flags=withheld))[1:]
        notes += [
            "Add these flags, which hold secrets; serve.sh passes them:",
            *(f"  {flag}" for flag in added),
        ]
    # vLLM reads every entry as a command-line word, so only plain values can stay as they are.
    entries = {name: _entry(name, value) for name, value in flags.items() if name != CHECKPOINT}
    entries = {"model": definition.model_argument(config), **entries}
    return as_comments(notes) + yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=10_000)


def _entry(name: str, value: Any) -> Any:
    if isinstance(value, dict) or ("." in name and not isinstance(value, str)):
        return json.dumps(value)
    return [v if isinstance(v, str) else json.dumps(v) for v in value] if isinstance(value, list) else value


def _serve_sh(definition: Definition, config: Config, notes: list[str]) -> str:
    variables = assignments(config)
    if definition.build.tools:
        variables.append(f'PATH={shell_path(definition.build.tools)}:"$PATH"')
    # The command comes first, and all variables are set at once: one may replace what a reference reads.
    words = ["set --", *shell_groups(definition.build, definition.model_argument(config), config), '"$@"']
    statements = [" \\\n  ".join(each) for each in (words, ["export", *variables]) if len(each) > 1]
    return "\n".join([f"#!/bin/sh\n{as_comments(notes)}set -e", *statements, 'exec "$@"\n'])


def _trials_csv(result: Result) -> str:
    """One row per operating point, or per launch where it has none."""
    on_front = {(point.trial, point.amount) for point in result.front}
    rows: list[dict[str, Any]] = []
    for trial in sorted([*result.trials, *result.confirmations], key=lambda each: each.number):
        common = trial.model_dump() | {
            "trial": trial.number,
            "failure_kind": trial.failure.kind if trial.failure else None,
            "failure_cause": trial.failure.cause if trial.failure else None,
            **{f"flags.{name}": value for name, value in trial.flags.items()},
            **{f"env.{name}": value for name, value in trial.env.items()},
        }
        rows += [
            common
            | point.model_dump()
            | point.metrics
            | {"on_front": (trial.number, point.amount) in on_front, "caveats": " ".join(point.caveats)}
            for point in trial.points
        ] or [common]
    settings = sorted({name for row in rows for name in row if name.startswith(("flags.", "env."))})
    columns = [*_FIRST_COLUMNS, *settings, *METRICS, *_LAST_COLUMNS]
    cells = [[_cell(row.get(name)) for name in columns] for row in rows]
    return pd.DataFrame(cells, columns=columns, dtype=object).to_csv(index=False)


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value)
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value
