"""A file of flags, such as `vllm serve --config` reads."""

from collections.abc import Iterator, Mapping
from typing import Any

from tuner.deploy.config_file import config_entry, config_flags
from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.document import YamlDocument
from tuner.deploy.formats.format import DeploymentFormat, EditedFile
from tuner.deploy.formats.yaml_text import keys_of, written_as_typed
from tuner.deploy.shell.benchmarks import is_vllm_flag
from tuner.devices.device import DeviceKind

_OF_SPECS_AND_COMPOSE = {"engine", "workload", "services"}


class EngineConfig(DeploymentFormat):
    name = "a vLLM config file"
    keywords = "model|-parallel|max|gpu"
    is_fallback = True
    can_edit = True

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        flags = config_flags(document.data)
        are_mostly_flags = sum(map(is_vllm_flag, flags)) > max(1, len(flags) / 2)
        if are_mostly_flags and not flags.keys() & _OF_SPECS_AND_COMPOSE:
            model = flags.pop("model", None)
            yield Deployment(
                document.line_of(()), model=str(model) if model else None, flags=flags, name="the config"
            )

    def set_flags(self, file: EditedFile, flags: Mapping[str, Any]) -> None:
        for name, value in flags.items():
            own = {next(iter(config_flags({key: ""}))): key for key in keys_of(file.node())}
            wanted = {} if value is None else file.engine.flags.positive_form({name: value})
            for spelling, each in wanted.items():
                key = own.get(spelling, spelling)
                file.set_value((key,), written_as_typed(config_entry(spelling, each), file.node(key)))
            for spelling in own.keys() & {name, f"no-{name}"} - wanted.keys():
                file.remove_key((), own[spelling])

    def set_model(self, file: EditedFile, model: str) -> None:
        self.set_flags(file, {"model": model})

    def set_device_count(self, file: EditedFile, kind: DeviceKind, count: int) -> None:
        """It has none: whatever starts the engine gives it its cards."""
