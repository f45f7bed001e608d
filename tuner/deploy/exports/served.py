"""A result's best config as it is served: best.yaml, serve.sh, and a command to paste."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tuner.core.config import Config, differences
from tuner.core.errors import BadInput
from tuner.core.files import as_comments, write_atomically
from tuner.core.flags import CHECKPOINT
from tuner.core.own_files import with_checksum
from tuner.core.secrets import references
from tuner.deploy.config_file import config_entry
from tuner.engines.ranks import Rank
from tuner.engines.registry import ENGINES
from tuner.engines.scripts import assignments, home_expanded, shell_groups, shell_path
from tuner.engines.serve_command import (
    HEAD_ADDRESS,
    ServedContainer,
    config_of,
    on_each_node,
    ranks_of,
    shell_parts,
)
from tuner.results.reading import read_result
from tuner.results.result import OperatingPoint, Result


class ServedConfig:
    """A measured config, with the user's own serving settings back and the checkpoint pinned."""

    def __init__(self, result: Result, measured: Config, devices: int | None = None) -> None:
        self.build, self.kind = result.engine, result.device.kind
        name = measured.flags.get(CHECKPOINT, result.model)
        weights = result.checkpoints.get(name)
        self.model = home_expanded(weights.argument) if weights else name
        flag = ENGINES[self.build.kind].flags.named_for("revision")
        pinned = {flag: weights.revision} if flag and weights and weights.source == "huggingface" else {}
        env = self._time_to_start(result, measured) | measured.env | result.serving.env
        self.config = Config(
            flags=measured.flags | pinned | result.serving.flags,
            env={name: value for name, value in env.items() if not result.flags[name].never_exported},
        )
        points = [point for trial in result.trials if trial.flags == measured.flags for point in trial.points]
        self.devices = devices or (points[0].devices if points else 1)
        self.ranks = ranks_of(self.build, self.config)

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
        inside = self.container(rank)
        return inside.model, inside.flags

    def container(
        self, rank: Rank | None, image: str | None = None, *, replica: int = 0, is_pod: bool = False
    ) -> ServedContainer:
        """`image` takes the place of the one that it was measured in."""
        container = ServedContainer(
            self.build, self.model, self.config, self.kind, self.devices, rank, replica=replica, is_pod=is_pod
        )
        container.image = image or container.image
        return container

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


def rank_notes(rank: Rank | None, nodes: int) -> list[str]:
    if not rank:
        return []
    return [
        "",
        f"This is rank {rank.number} of {nodes}. Start each on a node of its own; rank 0 serves the API.",
        f"Set {HEAD_ADDRESS} to rank 0's address. The ranks trust their network, so keep it private.",
        "A container of it uses its host's network, in place of any other network or published port.",
    ]


def script_name(rank: Rank | None) -> str:
    return f"serve-rank{rank.number}.sh" if rank and rank.number else "serve.sh"


class _Unwritten(NamedTuple):
    """What a config needs that best.yaml can only name in its comments."""

    env: dict[str, str]
    secret_flags: dict[str, Any]
    flags_by_rank: dict[Rank, dict[str, Any]]


def _split_settings(
    result: Result, best: OperatingPoint, rank: int | None = None
) -> tuple[dict[str, Any], _Unwritten]:
    """The entries of best.yaml, and the rest. Of several ranks, it has the flags that all share."""
    served = ServedConfig(result, best.config)
    ranks = served.ranks if rank is None else [served.rank(rank)]
    model, first = served.as_read(ranks[0])
    by_rank = {each: served.as_read(each)[1] for each in ranks if each}
    differing = {change.name for own in by_rank.values() for change in differences(first, own)}
    shared = {n: v for n, v in first.items() if n not in differing and HEAD_ADDRESS not in references(v)}
    for each, own in by_rank.items():
        by_rank[each] = {name: value for name, value in own.items() if name not in shared}
    # The engine does not expand ${NAME} in a config file, and a secret's value is never written.
    secret = {name: value for name, value in shared.items() if references(value)}
    flags = result.flags.positive_form({name: value for name, value in shared.items() if name not in secret})
    entries = {name: config_entry(name, value) for name, value in flags.items() if name != CHECKPOINT}
    return {"model": model, **entries}, _Unwritten(served.config.env, secret, by_rank)


def best_yaml(
    result: Result, best: OperatingPoint, header: Sequence[str] = (), rank: int | None = None
) -> str:
    def flag_lines(flags: dict[str, Any]) -> list[str]:
        return [f"  {flag}" for flag in shell_groups(result.engine, "", Config(flags=flags))[1:]]

    entries, rest = _split_settings(result, best, rank)
    header = header or [
        note for each in result.trials if each.number == best.trial for note in each.takes_away
    ]
    notes = [*header, "", ENGINES[result.engine.kind].exports.how_to_serve]
    if rest.env:
        notes.append("It needs this environment, which serve.sh sets:")
        notes += [f"  export {assignment}" for assignment in assignments(Config(env=rest.env))]
    if rest.secret_flags:
        notes.append("Add these flags, which hold secrets; serve.sh passes them:")
        notes += flag_lines(rest.secret_flags)
    for each, flags in rest.flags_by_rank.items():
        notes.append(f"On the node of rank {each.number}, add these, as {script_name(each)} does:")
        notes += flag_lines(flags)
    settings = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=10_000)
    return with_checksum(as_comments(notes) + settings)


def serve_alike(one: bytes, its_result: Result, other: bytes, other_result: Result) -> bool:
    """Whether two best.yaml files, each with the result beside it, differ only in figures and layout."""
    if not (its_result.best and other_result.best):
        return False
    if _split_settings(its_result, its_result.best)[1] != _split_settings(other_result, other_result.best)[1]:
        return False
    try:
        return bool(yaml.safe_load(one) == yaml.safe_load(other))
    except yaml.YAMLError:
        return False


class CommittedYaml:
    """The best.yaml that lies beside a result.json."""

    def __init__(self, result: Result, best: OperatingPoint) -> None:
        self._result = result
        self._measured = best_yaml(result, best, ()).encode()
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
        return [str(change.name) for change in differences(measured, found)]

    def keep_if_alike(self, exported: Path) -> bool:
        """Whether that file has the same settings. If so, it is given the same bytes too."""
        new = _content(exported)
        if not new:
            return False
        is_same = serve_alike(self._found or self._measured, self._result, new, read_result(exported.parent))
        if is_same and self._found and self._found != new:
            write_atomically(exported, self._found)
        return is_same


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
