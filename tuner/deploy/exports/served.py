"""A result's best config as it is served: best.yaml, serve.sh, and a command to paste."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from tuner.core.config import Config
from tuner.core.errors import BadInput
from tuner.core.files import as_comments, write_atomically
from tuner.core.flags import CHECKPOINT
from tuner.core.metrics import figure
from tuner.core.own_files import with_checksum
from tuner.core.secrets import references
from tuner.engines.ranks import Rank
from tuner.engines.registry import ENGINES
from tuner.engines.scripts import assignments, home_expanded, shell_groups, shell_path
from tuner.engines.serve_command import (
    HEAD_ADDRESS,
    Containerized,
    config_of,
    on_each_node,
    ranks_of,
    shell_parts,
)
from tuner.report import phrases
from tuner.report.workload import throughput_unit
from tuner.results.result import OperatingPoint, Result, TrialSummary
from tuner.sizing.replica_rates import rate_of_best


class ServedConfig:
    """A measured config, with the user's own serving settings back and the checkpoint pinned."""

    def __init__(self, result: Result, measured: Config, devices: int | None = None) -> None:
        self.build = result.engine
        name = measured.flags.get(CHECKPOINT, result.model)
        weights = result.checkpoints.get(name)
        self.model = home_expanded(weights.argument) if weights else name
        flag = ENGINES[self.build.kind].flags.named_for("revision")
        pinned = {flag: weights.revision} if flag and weights and weights.source == "huggingface" else {}
        flags = measured.flags | pinned | result.serving.flags
        env = self._time_to_start(result, measured) | measured.env | result.serving.env
        self.config, self.kind = Config(flags=flags, env=env), result.device.kind
        own = (
            point.devices
            for trial in result.trials
            if trial.flags == measured.flags
            for point in trial.points
        )
        self.devices, self.ranks = devices or next(own, 1), ranks_of(self.build, self.config)

    def rank(self, number: int | None) -> Rank | None:
        """By default, the head."""
        if number is not None and not 0 <= number < len(self.ranks):
            has = (
                f"the ranks 0 to {len(self.ranks) - 1}"
                if self.ranks[0]
                else "only rank 0: it runs on one node"
            )
            raise BadInput(f"--rank {number}: this config has {has}.")
        return self.ranks[number or 0]

    def as_read(self, rank: Rank | None) -> tuple[str, dict[str, Any]]:
        """Its model and flags where the engine reads them, which may be in a container."""
        if not self.build.image:
            return self.model, config_of(self.build, self.config, rank).flags
        inside = Containerized(self.build, self.model, self.config, self.kind, self.devices, rank)
        return inside.model, inside.flags

    def shell(self, rank: Rank | None) -> tuple[list[str], list[str]]:
        """Its variables' assignments, and the parts of its command."""
        variables, parts = shell_parts(self.build, self.model, self.config, self.kind, self.devices, rank)
        tools = [f'PATH={shell_path(self.build.tools)}:"$PATH"'] if self.build.tools else []
        return [*variables, *tools], parts

    @property
    def command(self) -> str:
        return on_each_node([" \\\n  ".join(chain(*self.shell(rank))) for rank in self.ranks])

    def _time_to_start(self, result: Result, measured: Config) -> dict[str, str]:
        """Trials lift the engine's own limit, so a config that came near it needs that too."""
        limit = ENGINES[self.build.kind].command_line.startup_limit
        own = (each for each in (*result.trials, *result.confirmations) if each.config == measured)
        longest_s = max((launch.startup_s or 0 for launch in own), default=0)
        return {limit[0]: str(round(2 * longest_s))} if limit and 2 * longest_s > limit[1] else {}


def ranks_of_point(result: Result, point: OperatingPoint) -> list[Rank | None]:
    return ranks_of(result.engine, point.config)


def notes_on(result: Result, best: OperatingPoint, replicas: int | None = None) -> list[str]:
    nodes = len(ranks_of_point(result, best))
    shown = dict.fromkeys(["throughput", *result.objectives, "ttft_p95_ms", "tpot_p95_ms", *result.slo])
    figures = [f"  {name}: {best.with_interval(name)}" for name in shown if name in best.metrics]
    basis = f"means of {best.launches} launches, with 95% intervals" if best.confirmed else "one launch"
    return [
        f"{best.flags.get(CHECKPOINT, result.model)} on {best.devices} x {result.device}"
        f"{f' over {nodes} nodes' * (nodes > 1)}, "
        f"{result.engine.kind} {result.engine.version}.",
        *([f"Image: {image.name}, {image.digest}."] if (image := result.engine.image) else []),
        f"Verdict: {result.verdict} (trial {best.trial} of study {result.fingerprint}).",
        *([f"Gain over the baseline: {result.gain}."] if result.gain else []),
        f"Measured at {best.load}, with {result.workload}.",
        f"Over {best.requests} requests ({basis}):",
        *figures,
        f"Throughput is {throughput_unit(result.workload.api)} and per device.",
        *_scaling(result, replicas),
        *(note for trial in result.trials if trial.number == best.trial for note in _what_it_costs(trial)),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]


def _scaling(result: Result, replicas: int | None) -> Iterator[str]:
    own = rate_of_best(result)
    if own:
        load = f"{figure(own.rate)} requests/s per replica, or {figure(own.in_flight)} running and waiting"
        yield f"Scale out at {load}{' (estimated)' * (own.basis == 'estimated')}."
    if replicas:
        together = f", for up to {figure(replicas * own.rate)} requests/s" if own else ""
        yield f"Run {replicas} replica{'s' * (replicas > 1)} of it{together}."


def rank_notes(rank: Rank | None, nodes: int) -> list[str]:
    if not rank:
        return []
    return [
        "",
        f"This is rank {rank.number} of {nodes}. Start each on a node of its own; rank 0 serves the API.",
        f"Set {HEAD_ADDRESS} to rank 0's address. The ranks trust their network, so keep it private.",
        "A container of it uses its host's network, in place of any other network or published port.",
    ]


def _what_it_costs(trial: TrialSummary) -> list[str]:
    lossy = ["It is lossy: it quantizes what the baseline does not, or is another checkpoint."] * trial.lossy
    return [*lossy, *[f"Quality: {phrases.quality(trial)}."] * (trial.quality is not None), *trial.takes_away]


def best_yaml(
    result: Result, best: OperatingPoint, replicas: int | None = None, rank: int | None = None
) -> str:
    """Of several ranks, it has the flags that all share, and names each one's own."""
    served = ServedConfig(result, best.config)
    read = {each: served.as_read(each) for each in (served.ranks if rank is None else [served.rank(rank)])}
    (model, first), *others = read.values()
    shared = {name: v for name, v in first.items() if all(own.get(name) == v for _, own in others)}
    shared = {name: v for name, v in shared.items() if HEAD_ADDRESS not in references(v)}
    config = Config(flags=shared, env=served.config.env)
    # vLLM does not expand ${NAME} in a config file, and a secret's value is never written.
    withheld = {name: value for name, value in config.flags.items() if references(value)}
    flags = result.flags.positive_form(
        {name: value for name, value in config.flags.items() if name not in withheld}
    )
    notes = [*notes_on(result, best, replicas), "", ENGINES[served.build.kind].exports.how_to_serve]
    if config.env:
        notes.append("It needs this environment, which serve.sh sets:")
        notes += [f"  export {assignment}" for assignment in assignments(config)]
    if withheld:
        notes.append("Add these flags, which hold secrets; serve.sh passes them:")
        notes += [f"  {flag}" for flag in shell_groups(served.build, "", Config(flags=withheld))[1:]]
    for each, (_, own) in read.items():
        if each:
            notes.append(f"On the node of rank {each.number}, add these, as {script_name(each)} does:")
            extra = Config(flags={name: value for name, value in own.items() if name not in shared})
            notes += [f"  {flag}" for flag in shell_groups(served.build, "", extra)[1:]]
    # vLLM reads every entry as a command-line word, so only plain values can stay as they are.
    entries = {name: _entry(name, value) for name, value in flags.items() if name != CHECKPOINT}
    entries = {"model": model, **entries}
    settings = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=10_000)
    return with_checksum(as_comments(notes) + settings)


def serve_alike(one: bytes, other: bytes) -> bool:
    """Whether two best.yaml files differ only in their figures and their layout."""

    def settings(text: bytes) -> tuple[Any, list[bytes]]:
        in_comments = (line for line in text.splitlines() if line.startswith((b"#   export ", b"#   --")))
        return yaml.safe_load(text), sorted(in_comments)

    try:
        return settings(one) == settings(other)
    except yaml.YAMLError:
        return False


def _entry(name: str, value: Any) -> Any:
    if isinstance(value, dict) or ("." in name and not isinstance(value, str)):
        return json.dumps(value)
    return [v if isinstance(v, str) else json.dumps(v) for v in value] if isinstance(value, list) else value


def script_name(rank: Rank | None) -> str:
    return f"serve-rank{rank.number}.sh" if rank and rank.number else "serve.sh"


def serve_scripts(result: Result, best: OperatingPoint) -> dict[str, str]:
    """One for each node, by its file's name."""
    ranks = ranks_of_point(result, best)
    return {script_name(rank): serve_sh(result, best, rank=number) for number, rank in enumerate(ranks)}


def serve_sh(
    result: Result, best: OperatingPoint, replicas: int | None = None, rank: int | None = None
) -> str:
    served = ServedConfig(result, best.config)
    notes = [*notes_on(result, best, replicas), *rank_notes(served.rank(rank), len(served.ranks))]
    # The command comes first, and all variables are set at once: one may replace what a reference reads.
    variables, parts = served.shell(served.rank(rank))
    words = ["set --", *parts, '"$@"']
    statements = [" \\\n  ".join(each) for each in (words, ["export", *variables]) if len(each) > 1]
    return with_checksum("\n".join([f"#!/bin/sh\n{as_comments(notes)}set -e", *statements, 'exec "$@"\n']))


class CommittedYaml:
    """The best.yaml that lies beside a result.json."""

    def __init__(self, result: Result, best: OperatingPoint) -> None:
        self._measured = best_yaml(result, best).encode()
        self._found = _content(Path(result.folder or "", "best.yaml"))

    def edited_keys(self) -> list[str]:
        """Those in which it differs from the config in result.json."""
        if not self._found:
            return []
        try:
            found = yaml.safe_load(self._found)
        except yaml.YAMLError:
            found = None
        if not isinstance(found, dict):
            raise BadInput("the best.yaml beside result.json is not a config. Restore it, or remove it.")
        measured = yaml.safe_load(self._measured)
        model = str(measured["model"])
        if Path(model).is_absolute() and Path(str(found.get("model"))).name == Path(model).name:
            found["model"] = model  # its folder may lie in another machine's home
        return [str(name) for name in found | measured if found.get(name) != measured.get(name)]

    def keep_if_alike(self, exported: Path) -> bool:
        """Whether that file has the same settings. If so, it is given the same bytes too."""
        is_same = serve_alike(self._found or self._measured, _content(exported))
        if is_same and self._found and self._found != _content(exported):
            write_atomically(exported, self._found)
        return is_same


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
