from tests.support.studies import definition, works
from tuner.core.config import Config
from tuner.core.launch import Launch
from tuner.study.time_budget import reserved_seconds


def test_each_confirmation_is_reserved_for_and_the_search_keeps_its_share():
    trial = Launch(number=0, purpose="baseline", config=Config(), started_at=0, ended_at=100, outcome=works())
    keys = {"soak": "30s", "workload": {"concurrency": 8}}
    studies = [(definition(confirm=confirm, **keys), [trial]) for confirm in (True, True, False)]
    assert reserved_seconds(studies, 10_000) == 2 * (6 * 100 + 30)
    assert reserved_seconds(studies, 1000) == 600
