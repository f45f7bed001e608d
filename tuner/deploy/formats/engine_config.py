"""A file of flags, such as `vllm serve --config` reads."""

from collections.abc import Iterator

from tuner.deploy.config_file import config_flags
from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.document import YamlDocument
from tuner.deploy.formats.format import DeploymentFormat
from tuner.deploy.shell.benchmarks import is_vllm_flag

_OF_SPECS_AND_COMPOSE = {"engine", "workload", "services"}


class EngineConfig(DeploymentFormat):
    name = "a vLLM config file"
    keywords = "model|-parallel|max|gpu"
    is_fallback = True

    def find(self, document: YamlDocument) -> Iterator[Deployment]:
        flags = config_flags(document.data)
        are_mostly_flags = sum(map(is_vllm_flag, flags)) > max(1, len(flags) / 2)
        if are_mostly_flags and not flags.keys() & _OF_SPECS_AND_COMPOSE:
            model = flags.pop("model", None)
            yield Deployment(document.line_of(()), model=str(model) if model else None, flags=flags)
