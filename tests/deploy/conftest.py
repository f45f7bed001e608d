"""The fixture that runs `export --into` on a text."""

import pytest

from tuner import export_point


@pytest.fixture(scope="module")
def into(tmp_path_factory):
    file = tmp_path_factory.mktemp("into") / "compose.yaml"

    def note(text):
        """Most of these results were measured without an image."""
        if "outside a container" not in text:
            rewritten.notes.append(text)

    def rewritten(text, result, **options):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        rewritten.notes = []
        return export_point(result, into=file, on_note=note, **options)

    return rewritten
