"""How the Pod of the user's file differs from the one that trials ran in."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from tuner.core.secrets import references
from tuner.devices.device import DeviceKind
from tuner.devices.node_labels import names_a_card
from tuner.spec.pod import PodTemplate, quantity


def pod_conflicts(own: PodTemplate, measured: PodTemplate, model: str, kind: DeviceKind) -> Iterator[str]:
    """`model` is as both containers name it."""
    for name in ("cpu", "memory"):
        now, then = (each.amounts("limits").get(name) for each in (own, measured))
        if not references([now, then]) and (now and quantity(now)) != (then and quantity(then)):
            yield f"its limit {name} is {now or 'not set'}, and was {then or 'not set'}"
    now, then = _weights_in(own, model), _weights_in(measured, model)
    if now and then and now != then and not references([now, then]):
        yield f"its weights are {now}, and were {then}"
    cards = _cards_chosen(own)
    if cards and not any(_numbers_in(card) & _numbers_in(kind.name) for card in cards):
        yield f"it runs on {' or '.join(cards)}, and was measured on {kind.name}"


def _weights_in(pod: PodTemplate, model: str) -> str | None:
    """Their folder inside its volume. Where they fill a claim, only its name tells them apart."""
    holding = [(m, v) for m, v in pod.mounts if PurePosixPath(model).is_relative_to(str(m.get("mountPath")))]
    if not holding:
        return None
    mount, volume = max(holding, key=lambda each: len(each[0]["mountPath"]))
    rest = PurePosixPath(model).relative_to(mount["mountPath"])
    folder = os.path.normpath(os.path.join(str(mount.get("subPath", "")), rest))
    claim = volume.get("persistentVolumeClaim", {}).get("claimName")
    return claim and (f"the claim {claim}" if folder == "." else f"{folder} in a claim")


def _cards_chosen(pod: PodTemplate) -> list[str]:
    affinity = pod.spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    wanted = [
        each for term in terms for each in term.get("matchExpressions", ()) if each.get("operator") == "In"
    ]
    labels = [(each.get("key"), value) for each in wanted for value in each.get("values", ())]
    labels += pod.spec.get("nodeSelector", {}).items()
    return [str(value) for label, value in labels if names_a_card(str(label)) and _numbers_in(str(value))]


def _numbers_in(name: str) -> set[str]:
    """Such as h100 and 4090, which every spelling of a card's name has."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return {
        word for word in words if re.search(r"\d", word) and not re.fullmatch(r"\d+gb?|(hbm|sxm)\d\w*", word)
    }
