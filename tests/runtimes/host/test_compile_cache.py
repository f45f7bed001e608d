"""The folders for what an engine compiles."""

import pytest

from tuner.runtimes.host.compile_cache import compile_cache


@pytest.fixture
def cache(tmp_path):
    return lambda key: compile_cache({"TUNER_CACHE": str(tmp_path)}, key)


def test_each_has_one_writer_and_one_build(cache):
    with cache("old") as first, cache("old") as second, cache("new") as third:
        assert len({first.folder, second.folder, third.folder}) == 3


def test_what_a_cut_start_wrote_is_wiped(cache):
    with cache("build") as whole, cache("build") as cut:
        (whole.folder / "graph").touch()
        (cut.folder / "graph").touch()
        whole.mark_whole()
    with cache("build") as whole, cache("build") as cut:
        assert (whole.folder / "graph").exists()
        assert not (cut.folder / "graph").exists()
