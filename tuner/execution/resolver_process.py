"""An engine's resolver on a node: the process that has imported the engine, and answers about configs."""

import json
import os
import queue
from collections import deque
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from tuner.core.channel import Channel
from tuner.core.config import Config, differences
from tuner.core.files import cache_folder, digest
from tuner.core.flags import CHECKPOINT
from tuner.core.redaction import Redactor
from tuner.core.secrets import map_strings, resolve
from tuner.devices.device import Device
from tuner.engines.build import Build
from tuner.engines.command import argument_groups, inherited_environment, quiet_environment
from tuner.engines.named_files import files_named
from tuner.engines.registry import ENGINES
from tuner.engines.resolver import Reply
from tuner.execution.checkpoints_inside import fetch_first
from tuner.execution.engine_command import with_paths_inside
from tuner.execution.images import runtime_of
from tuner.runtimes.runtime import Command, Conversation

_REPLY = '{"reply": '
_PATIENCE_S = 300.0  # the first question waits for the import, perhaps from a network disk
_POLL_S = 0.005


@dataclass(frozen=True, repr=False)
class ConfigQuestion:
    topic: str
    config: Config
    model_path: str
    other_models: dict[str, str]  # where this node keeps the repositories that flags name
    devices: int


@dataclass(frozen=True)
class ValuesQuestion:
    settings: list[list[str]]


@dataclass(repr=False)
class ResolverProcess:
    """It starts at the first question. One that has died or hung is not started again."""

    program: list[str]
    build: Build
    card: Device | None
    env: dict[str, str]  # the baseline's
    referenced: dict[str, str]
    reads: list[str] = field(default_factory=list)
    named_files: list[str] = field(default_factory=list)
    model_paths: list[str] = field(default_factory=list)
    _running: "_Running | None" = None

    def answer(self, channel: Channel, question: ConfigQuestion | ValuesQuestion) -> Reply:
        named = files_named(question.config.flags) if isinstance(question, ConfigQuestion) else []
        if self.build.image and not set(named) <= set(self.named_files):
            return Reply(error="its container was not given that file")
        self._running = self._running or _Running(channel, self.build, self._command())
        reply = self._running.reply_to(json.dumps(self._in_words(question)))
        redact = Redactor(self.referenced, channel.environ | resolve(self.env, self.referenced))
        return Reply.model_validate(map_strings(reply, lambda _, text: redact(text)))

    def close(self) -> None:
        if self._running:
            self._running.stop()

    def _command(self) -> Command:
        return Command(
            argv=[*(self.build.image.setup if self.build.image else ()), *self.program],
            env=self.env | quiet_environment(self.build.kind),
            referenced=self.referenced,
            devices=[self.card] if self.card else [],
            reads=self.reads,
            named_files=self.named_files,
            fetch_first=fetch_first(self.build, dict.fromkeys(self.model_paths, False)),
        )

    def _in_words(self, question: ConfigQuestion | ValuesQuestion) -> dict[str, Any]:
        if isinstance(question, ValuesQuestion):
            return {"topic": "refusals", "arguments": [question.settings], "env": {}}
        runtime, config = runtime_of(self.build.image), question.config
        flags = {name: value for name, value in config.flags.items() if name != CHECKPOINT}
        groups = argument_groups(self.build.kind, with_paths_inside(flags, question.other_models, runtime))
        words = [runtime.path_inside(question.model_path), *chain(*groups)]
        env = {name: new for name, _, new in differences(self.env, config.env)}
        words, env = resolve([words, env], self.referenced)
        return {"topic": question.topic, "arguments": [words, question.devices], "env": env}


class _Running:
    def __init__(self, channel: Channel, build: Build, command: Command) -> None:
        self._channel, self._is_stopped = channel, False
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._last_words: deque[str] = deque(["it ended without a word"], maxlen=1)
        # As at a launch, the engine finds the tools that were installed with it.
        environ = inherited_environment(build.kind, channel.environ)
        if build.tools:
            environ["PATH"] = os.pathsep.join([build.tools, environ.get("PATH", os.defpath)])
        if not build.image:  # what it notes of a model holds for one build, and spares the next run 15 s
            folder = cache_folder(channel.environ) / "resolved" / digest(build.identity)
            environ |= dict.fromkeys(ENGINES[build.kind].variables.compile_caches, str(folder))
        self._conversation: Conversation = runtime_of(build.image).converse(
            Channel(environ, channel.cwd), command, self._on_line
        )

    def reply_to(self, question: str) -> dict[str, Any]:
        def is_over() -> bool:
            return not self._replies.empty() or self._conversation.has_ended

        if not self._is_stopped:
            self._conversation.send(question)
            is_in_time = self._channel.wait_for(is_over, _PATIENCE_S, every_s=_POLL_S)
            if not self._replies.empty():
                return dict(json.loads(self._replies.get())["reply"])
            self.stop()
            if not is_in_time:
                self._last_words.append(f"it said nothing for {_PATIENCE_S:.0f} s")
        return {"error": self._last_words[-1], "is_last": True}

    def stop(self) -> None:
        """It waits for the last of its lines."""
        if not self._is_stopped:
            self._is_stopped = True
            self._conversation.stop(quickly=True)

    def _on_line(self, line: str) -> None:
        if line.startswith(_REPLY):
            self._replies.put(line)
        elif line.strip():
            self._last_words.append(line.strip()[:300])
