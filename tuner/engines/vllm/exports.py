"""How vLLM is deployed."""

import re

from tuner.devices.device import DeviceKind
from tuner.engines.exports import Exports
from tuner.engines.vllm.devices import support_of

# A local version other than these is a vendor's fork or a build from source, which no image holds.
_RELEASE = re.compile(r"(?P<number>\d+(\.\d+)+)(\+(cpu|(?P<cuda>cu\d+)|rocm\d+))?")


class VllmExports(Exports):
    how_to_serve = "Serve it with: vllm serve --config best.yaml"
    container = "vllm"

    def published_image(self, kind: DeviceKind, version: str) -> str | None:
        release = _RELEASE.fullmatch(version)
        name = support_of(kind).image
        if not (release and name):
            return None
        image = f"{name}:v{release['number']}"
        return f"{image}-{release['cuda']}" if release["cuda"] else image
