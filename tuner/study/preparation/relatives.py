"""Decides whether a study looks for quantized siblings of its model, and for drafts."""

from collections.abc import Callable

from tuner.core.flags import CHECKPOINT
from tuner.core.json_keys import head_of
from tuner.models.wanted import Relatives, Sought, Wanted
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition


def relatives_of(
    spec: Spec, study: StudyDefinition, wanted: Wanted, find: Callable[[Sought], Relatives]
) -> Relatives:
    """`study` is defined without them. A spec that lists checkpoints gets no more."""
    rules, checkpoint, search = study.engine.space, study.checkpoint, spec.search
    is_open = (search is None or (search.defaults and not search.model)) and CHECKPOINT not in spec.engine.pin
    sought = Sought(
        wanted=wanted,
        checkpoint=checkpoint,
        publishers=spec.allow_publishers or [],
        formats=rules.sibling_formats(study) if spec.allow_lossy and is_open else (),
        drafts=rules.takes_drafts(study),
    )
    if not sought.subject:
        return Relatives()
    if spec.allow_publishers is False:
        why = "allow_publishers is false"
    elif not checkpoint.revision:
        why = "the model itself can't be read"
    elif checkpoint.source != "huggingface":
        why = "a folder names no hub id" if checkpoint.source == "folder" else "only Hugging Face is searched"
    else:
        return find(sought)
    places = []
    if sought.formats:
        places.append("search.model")
    if sought.drafts:
        places.append(f"search.flags.{head_of(study.flags.named_for('draft'))}")
    return Relatives(
        notes=[f"{sought.subject} were not looked for, since {why}. List any under {' or '.join(places)}."]
    )
