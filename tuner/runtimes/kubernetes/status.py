"""What a Pod's status says: why it has not started, or how it ended."""

import re
from typing import Literal, NamedTuple

from tuner.runtimes.runtime import TRY_AGAIN, Exit
from tuner.spec.pod import Json

_KILLED = 137
_USUAL_SCHEDULER = "default-scheduler"
_BAD_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_FAILED_PULL = ("ErrImagePull", "ImagePullBackOff")
_BAD_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NOT_STARTED = ("StartError", "ContainerCannotRun")
_STUCK = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")  # from the cluster autoscaler and Karpenter
# The scheduler looks for Pods to preempt only on nodes that would do if they were empty.
_ONLY_TAKEN = re.compile(r"No (preemption )?victims|preemption: not eligible|^(?!.*preemption).*Insufficient")


class Obstacle(NamedTuple):
    """`taken` cards come free, a `slow` step may yet end well, and what is `wrong` needs the user."""

    kind: Literal["taken", "slow", "wrong"]
    what: str
    is_of_the_node: bool = False  # another node might do


def container_state(pod: Json) -> Json:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((dict(each["state"]) for each in statuses if each["name"] == "engine"), {})


def has_started(pod: Json) -> bool:
    return bool(container_state(pod).keys() & {"running", "terminated"})


def has_ended(pod: Json) -> bool:
    phase = pod.get("status", {}).get("phase")
    return "terminated" in container_state(pod) or phase in ("Failed", "Succeeded")


def obstacle_of(pod: Json, events: list[Json], own_secret: str) -> Obstacle | None:
    """Of one that has not started. None while it gets on, as with pulling its image."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") != "True":
        said = str(scheduled.get("message", "no scheduler has placed it"))
        may_come = any(each.get("reason") in _NODE_IS_COMING for each in events)
        # Another scheduler has words of its own for a queue.
        may_be_queued = pod["spec"].get("schedulerName", _USUAL_SCHEDULER) != _USUAL_SCHEDULER
        if (
            may_come
            or may_be_queued
            or scheduled.get("reason") != "Unschedulable"
            or _ONLY_TAKEN.search(said)
        ):
            return Obstacle("taken", _without_preemption(said))
        return Obstacle("wrong", f"no node can take it: {_without_preemption(said)}", is_of_the_node=True)
    waiting = container_state(pod).get("waiting", {})
    reason, said = waiting.get("reason"), str(waiting.get("message", ""))
    if reason in (*_BAD_IMAGE, *_FAILED_PULL):
        pulls = [each["message"] for each in events if str(each.get("message")).startswith("Failed to pull")]
        return Obstacle("wrong", f"its image can't be pulled: {pulls[-1] if pulls else said}")
    if reason in _BAD_CONTAINER:
        return Obstacle("slow" if own_secret in said else "wrong", said)
    if events and (latest := max(events, key=_last_seen)).get("reason") in _STUCK:
        return Obstacle("wrong" if "not found" in latest["message"] else "slow", latest["message"])
    return None


def eviction_of(pod: Json, *, is_ours_to_delete: bool) -> str | None:
    """How the cluster has taken it away, if it has. `is_ours_to_delete` says that we asked for that."""
    status = pod.get("status", {})
    if (disruption := _condition(pod, "DisruptionTarget")).get("status") == "True":
        return f"its Pod was evicted: {disruption.get('message') or disruption.get('reason')}"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"its node ended the Pod: {status.get('message') or status['reason']}"
    if pod["metadata"].get("deletionTimestamp") and not is_ours_to_delete:
        return "its Pod was deleted"
    return None


def has_lost_its_node(pod: Json) -> bool:
    """Only the control plane says that a Pod is not ready while all its containers are."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    sidecars = pod.get("status", {}).get("initContainerStatuses", ())
    is_all_ready = bool(statuses) and all(each["ready"] for each in (*statuses, *sidecars))
    has_gates = bool(pod["spec"].get("readinessGates"))
    return is_all_ready and not has_gates and _condition(pod, "Ready").get("status") == "False"


def exit_of(pod: Json, *, was_stopped: bool) -> Exit:
    """Of one whose container has ended."""
    ended = container_state(pod).get("terminated", {})
    code, reason = ended.get("exitCode"), ended.get("reason")
    if reason in _NOT_STARTED:
        return Exit(start_error=f"Kubernetes could not start the container: {ended.get('message')}")
    if code == TRY_AGAIN:
        return Exit(code, lost="its Pod lost touch with the tuner, or with the model's hub")
    engine = next(each for each in pod["spec"]["containers"] if each["name"] == "engine")
    has_limit = "memory" in engine.get("resources", {}).get("limits", {})
    # The runtime may miss the kernel's notice, when the container ends right after it.
    was_killed_at_its_limit = code == _KILLED and has_limit and not was_stopped
    return Exit(code, hit_memory_limit=reason == "OOMKilled" or was_killed_at_its_limit)


def _condition(pod: Json, name: str) -> Json:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == name), {})


def _last_seen(event: Json) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")


def _without_preemption(message: str) -> str:
    return (
        re.split(r" (?:no new claims to deallocate, )?preemption:", message)[0]
        .removesuffix(". not found")
        .rstrip(".")
    )
