"""What a study has cost in device time."""

from tests.support.studies import fails
from tuner.core.config import Config
from tuner.core.launch import Launch, Outcome, fault
from tuner.study.durations import device_time


def test_device_time_counts_each_launch_by_its_devices():
    def launch(purpose, held, outcome, devices=1):
        config = Config(flags={"n": devices})
        return Launch(
            number=0, purpose=purpose, config=config, started_at=10, ended_at=10 + held, outcome=outcome
        )

    launches = [
        launch("baseline", 105, Outcome(startup_s=60, load_s=40), devices=2),
        launch("search", 32, fails("out_of_memory").model_copy(update={"startup_s": 30})),
        launch("search", 7, fault("unknown", "lost")),
        launch("confirmation", 91, Outcome(startup_s=60, load_s=30)),
        Launch(number=0, purpose="search", config=Config(), started_at=0),
    ]
    spent = device_time(launches, lambda config: config.flags["n"])
    assert spent.startup_s == 150
    assert spent.load_s == 80
    assert spent.confirmation_s == 90
    assert spent.idle_s == 20
    assert spent.total_s == 340
