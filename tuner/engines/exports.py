"""What the files that serve a config need to know of its engine."""

from tuner.devices.device import DeviceKind


class Exports:
    how_to_serve = "The engine reads no such file. Serve these flags with: sh serve.sh"  # in best.yaml
    container = "engine"  # the name of its container, service and Secret
    port = 8000  # that it is served on, unless the config names one
    health_path = "/health"  # answers with 200 once it serves

    def published_image(self, kind: DeviceKind, version: str) -> str | None:
        """The name and tag of its makers' image of this very version, for such devices."""
        return None
