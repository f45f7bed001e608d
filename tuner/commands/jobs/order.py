"""What the service tells a job's process. It goes over a socket, since it may hold a database's password."""

from tuner.commands.jobs.records import Submission
from tuner.commands.jobs.settings import Settings
from tuner.core.records import Record


class Neighbour(Record):
    """An earlier job, whose studies steer the search."""

    id: str
    name: str
    storage: str | None


class Order(Record):
    id: str
    out: str
    submission: Submission
    settings: Settings
    storage: str | None
    ray_address: str | None
    ends_at: float | None
    worked_s: float
    neighbours: list[Neighbour]
