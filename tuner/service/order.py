"""What the service tells a job's process. It goes over a socket, since it may hold a database's password."""

from tuner.records import Record
from tuner.service.jobs import Submission
from tuner.service.settings import Settings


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
