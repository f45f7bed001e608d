"""What keeps two runs from being one study, in words."""

from tuner.storage.definition import StudyDefinition

# The others are a spec's keys, flags and variables, which name themselves.
_NAMES = {
    "model": "the model",
    "revision": "the model's revision",
    "device": "the device",
    "build": "the engine's build",
    "served_version": "the engine's version",
    "references": "the value of a reference",
    "predecessor": "the result that it retunes",
    "goodput_limits": "the limits of goodput",
}


def changed_conditions(old: StudyDefinition, new: StudyDefinition) -> str:
    return ", ".join(_NAMES.get(key, key) for key in new.conditions_unlike(old))


def why_a_new_study(old: StudyDefinition, new: StudyDefinition) -> str:
    changed = changed_conditions(old, new)
    if names := [name for name, value in old.concealed.items() if new.concealed.get(name, value) != value]:
        changed += f" ({', '.join(names)})"
    return (
        f"this starts another study, because of a change in {changed}. The last one's trials are kept, "
        "its files are copied to a subfolder, and changing back resumes it."
    )
