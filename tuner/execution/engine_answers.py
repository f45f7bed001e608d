"""The driver's side of an engine's resolver: puts questions about a study's configs, each only once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.core.config import Config
from tuner.core.errors import MachineFault
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.engines.resolver import Reply, Resolution
from tuner.execution.executor import ResidentHandle
from tuner.execution.resolver_process import ConfigQuestion, ValuesQuestion


@dataclass(repr=False)
class EngineAnswers:
    resolver: ResidentHandle
    flags: FlagTable
    model_paths: Mapping[str | None, str]  # on its node, by the value of a config's checkpoint flag
    other_models: dict[str, str]
    devices: int  # of one node
    untuned: Config  # the baseline, with only what says how the model is to be read
    check: Callable[[], None] = lambda: None  # raises to give up waiting
    on_giving_up: Callable[[str], None] = lambda why: None
    _given_up: str = ""  # why
    _replies: dict[tuple[str, str], Reply] = field(default_factory=dict)

    def refusals(self, settings: Sequence[list[str]]) -> list[str | None] | None:
        """For the words of each setting, why the engine's parser refuses them."""
        found: list[str | None] | None = self._ask(ValuesQuestion(list(settings))).answer
        return found

    def refusal(self, config: Config) -> str | None:
        reply = self.reply(config)
        if not reply.answer:
            return reply.refusal
        why = self._kernels_reply(config).refusal
        # If it can't build this model at all without a device, that says nothing of the config.
        return why if why and self.kernels(self.untuned) is not None else None

    def resolution(self, config: Config) -> Resolution | None:
        answer = self.reply(config).answer
        return Resolution.model_validate(answer) if answer else None

    def kernels(self, config: Config) -> dict[str, str] | None:
        found: dict[str, str] | None = self._kernels_reply(config).answer
        return found

    def give_up(self, why: str) -> None:
        if not self._given_up:
            self._given_up = why
            self._replies.clear()
            self.on_giving_up(why)

    def reply(self, config: Config) -> Reply:
        return self._once("config", config, alike=config)

    def _kernels_reply(self, config: Config) -> Reply:
        """It takes ten times as long, so one reply stands for all configs that build the same layers."""
        flags = {name: v for name, v in config.flags.items() if not self.flags[name].keeps_kernels}
        return self._once("kernels", config, alike=Config(flags=flags, env=config.env))

    def _once(self, topic: str, config: Config, alike: Config) -> Reply:
        key = topic, self.flags.identity(alike)
        path = self.model_paths.get(config.flags.get(CHECKPOINT))
        if path is None:  # an earlier run searched it
            return Reply(error="its checkpoint is not there")
        if key not in self._replies:
            self._replies[key] = self._ask(
                ConfigQuestion(topic, config, path, self.other_models, self.devices)
            )
        return self._replies[key]

    def _ask(self, question: ConfigQuestion | ValuesQuestion) -> Reply:
        if self._given_up:
            return Reply(error=self._given_up)
        try:
            reply: Reply = self.resolver.ask(question, self.check)
        except MachineFault as fault:  # the study goes on without it
            reply = Reply(error=str(fault), is_last=True)
        if reply.is_last:
            self.give_up(reply.error or "it ended")
        return reply
