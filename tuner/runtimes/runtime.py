"""What a launch asks of a runtime.

with runtime.claim(channel, request) as claim:      # devices, an address and a cache
    server = claim.start(command, environ, on_line)  # its log goes to `on_line`
    ...                                              # load goes to `server.url`
    exit = server.stop()
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tuner.core.channel import Channel
from tuner.devices.device import Device

OnLine = Callable[[str], None]
TRY_AGAIN = 75  # the exit status by which something around the engine says that it was not the config


@dataclass(frozen=True, repr=False)
class Command:
    """`argv` and `env` may hold ${NAME}s, so that a runtime can keep their values out of sight."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # beside what it inherits
    referenced: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[Device] = ()  # it gets exactly these
    reads: Sequence[str] = ()  # paths of the node
    named_files: Sequence[str] = ()  # it reads these too, but they may already be paths inside
    writes: Sequence[str] = ()  # it finds these at the same path
    serves: bool = False  # and so it needs a network
    takes_input: bool = False
    only_near_devices: bool = False  # it runs on a node that has their kind, and needs none of them
    # Brings the files that it reads to a Pod, and then runs the words that follow. See `TRY_AGAIN`.
    fetch_first: Sequence[str] = ()
    binds_cores: bool = False  # it chooses its own, so it must be given all
    binds_numa_nodes: bool = False  # the same, but only on a host that has several
    vital_processes: str = "(?!)"  # a pattern for the titles of children that it can't serve without


@dataclass(frozen=True)
class ClaimRequest:
    candidates: Sequence[Device]
    count: int
    most_used: float  # of a device's memory, for it to count as idle
    patience_s: float  # with other processes that use a device, and with memory that is slow to be freed
    holder: str  # as whoever waits for the devices is told
    cache_key: str  # launches with the same key may reuse what the engine has compiled
    cluster_address: str | None = None  # this node's, where the launch spans nodes
    node: str | None = None  # where a scheduler put the launches that it is compared with


class DevicesBusy(Exception):
    """The devices that were asked for can't be had, through no fault of the config."""


@dataclass(frozen=True)
class Address:
    """Where an engine is to listen."""

    host: str
    port: int
    # By these its processes and ranks reach each other.
    peer_host: str
    peer_interface: str | None
    is_open_to_others: bool = False  # so the engine needs a key


@dataclass(frozen=True)
class Activity:
    """What all of an engine's processes have done since it started."""

    cpu_s: float = 0
    bytes_read: int = 0
    is_waiting_for_disk: bool = False


@dataclass(frozen=True)
class Exit:
    code: int | None = None  # below 0 for a signal
    start_error: str | None = None  # why it never ran
    lost: str | None = None  # what happened to whatever held it, which ended it too
    evicted: str | None = None  # how the cluster took its devices away
    hit_memory_limit: bool = False  # its container's
    host_ran_out_of_memory: bool = False  # the kernel killed some process for that while it ran


class Server(Protocol):
    """A started engine. It can't outlive the worker that started it."""

    @property
    def url(self) -> str:
        """Where the worker reaches it."""

    @property
    def node(self) -> str | None:
        """Where a scheduler put it. None if it runs beside the worker."""

    def exit(self) -> Exit | None:
        """None while it runs. It is asked ten times a second, and only its code need be known."""

    def dead_process(self) -> str | None:
        """The title of one of its command's `vital_processes` that has gone. It is asked as often."""

    def activity(self) -> Activity | None:
        """None where that can't be read. The engine is then never taken to be idle."""

    def on_ready(self) -> None:
        """It has begun to answer, so it has all the processes that it serves with."""

    def stop(self, *, quickly: bool = False) -> Exit:
        """Returns once nothing of it is left and its whole log has been handed over."""


class Claim(Protocol):
    """What one launch holds for its engine."""

    @property
    def devices(self) -> Sequence[Device]: ...

    @property
    def address(self) -> Address: ...

    @property
    def cache_folder(self) -> str:
        """For what the engine compiles, by the path that the engine sees. No other launch writes to it."""

    @property
    def client_processes(self) -> int:
        """How many the load client may have without slowing the engine."""

    def start(self, command: Command, environ: Mapping[str, str], on_line: OnLine) -> Server:
        """Gives the command the devices, the cache and a network. Start-up is timed from its return.

        `environ` holds those of the user's variables that an engine may inherit.
        """

    def apart_from_engine(self) -> AbstractContextManager[None]:
        """Keeps this thread, and the processes that it starts, off the engine's cores."""

    def keep_cache(self, *, only_if_quiet: bool = False) -> None:
        """The engine is not in the middle of writing it, so the next launch may use it."""

    def wait_until_freed(self) -> bool:
        """Whether the devices' memory came free after the engine stopped. If not, someone else came in."""


class Conversation(Protocol):
    """A helper that runs where the engine is, and reads lines. It can't outlive its worker."""

    @property
    def has_ended(self) -> bool: ...

    def send(self, line: str) -> None:
        """One that has ended takes it in silence."""

    def stop(self, *, quickly: bool = False) -> None: ...


class Runtime(Protocol):
    @property
    def is_isolated(self) -> bool:
        """Whether the engine lacks the node's variables, and sees only the files that it is given."""

    def claim(self, channel: Channel, request: ClaimRequest) -> AbstractContextManager[Claim]:
        """Waits for launches that hold the devices. Raises `DevicesBusy` if anyone else keeps them."""

    def run(
        self, channel: Channel, command: Command, on_line: OnLine, *, timeout_s: float, idle_s: float
    ) -> tuple[bool, list[str]]:
        """Runs a short command where the engine is, and gives whether it succeeded and its last lines."""

    def converse(self, channel: Channel, command: Command, on_line: OnLine) -> Conversation:
        """It claims nothing, so the command must not open the devices that it is shown."""

    def path_inside(self, path: str) -> str:
        """Where the engine finds a file of the node that its command `reads`."""


class KubernetesPlace(NamedTuple):
    context: str | None  # of kubectl. None for the cluster that this runs in.
    namespace: str
    node: str | None = None  # one that has run a Pod with a card, and so suits helpers


class FoundImage(NamedTuple):
    digest: str
    in_registry: str | None  # a name that pulls exactly this image
    entrypoint: Sequence[str] = ()
    command: Sequence[str] = ()
    place: KubernetesPlace | None = None


class ContainerRuntime(Runtime, Protocol):
    """One that starts the engine from an image."""

    @property
    def program(self) -> str:
        """Its name in `engine.container.runtime`."""

    def is_installed(self, search_path: str | None) -> bool: ...

    def check(self, channel: Channel) -> None:
        """Raises whatever would keep it from starting a container."""

    def get_image(self, channel: Channel, card: Device | None, *, may_pull: bool) -> FoundImage:
        """Onto a node that has such a card."""

    def pinned_to(self, found: FoundImage) -> "ContainerRuntime":
        """For the image that was found, since a tag may move to another in mid-run."""
