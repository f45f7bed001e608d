"""How vLLM is deployed."""

import re

from tuner.devices.device import DeviceKind
from tuner.engines.exports import Exports

_IMAGES = {"nvidia": "vllm/vllm-openai", "amd": "vllm/vllm-openai-rocm", "cpu": "vllm/vllm-openai-cpu"}
# A local version other than these is a vendor's fork or a build from source, which no image holds.
_RELEASE = re.compile(r"(?P<number>\d+(\.\d+)+)(\+(cpu|(?P<cuda>cu\d+)|rocm\d+))?")


class VllmExports(Exports):
    how_to_serve = "Serve it with: vllm serve --config best.yaml"
    container = "vllm"
    has_published_images = True

    def published_image(self, kind: DeviceKind, version: str) -> str | None:
        release = _RELEASE.fullmatch(version)
        if not release or kind.vendor not in _IMAGES:
            return None
        image = f"{_IMAGES[kind.vendor]}:v{release['number']}"
        return f"{image}-{release['cuda']}" if release["cuda"] else image
