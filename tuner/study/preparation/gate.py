"""From a spec's `quality` to a study's gate."""

import re
from pathlib import Path
from typing import NamedTuple

from tuner.core.config import Config
from tuner.core.files import digest
from tuner.quality.gate import Gate
from tuner.quality.questions import Question, read_questions
from tuner.quality.reference import has_real_weights
from tuner.quality.scores import questions_needed
from tuner.quality.task import QualityTask
from tuner.spec.schema import Spec
from tuner.spec.workload import Workload


class GateSetup(NamedTuple):
    gate: Gate | None = None
    task: QualityTask | None = None
    notes: tuple[str, ...] = ()


def questions_of(spec: Spec) -> tuple[list[Question], list[str]]:
    """With the file's fields that are not used."""
    return read_questions(Path(spec.quality.file), spec.quality.match) if spec.quality.file else ([], [])


def _scripts(spec: Spec) -> list[str]:
    """Those that the scorer's command names. An edited one scores afresh."""
    paths = (
        Path(spec.origin.folder or "", name)
        for name in re.findall(r"[\w./-]+\.(?:py|sh)\b", spec.quality.command or "")
    )
    return [path.read_text(errors="replace") for path in paths if path.is_file()]


def gate_for(spec: Spec, workload: Workload, baseline: Config) -> GateSetup:
    quality, (questions, unused) = spec.quality, questions_of(spec)
    if questions and workload.is_pooling:
        problem = f"the {workload.api} API answers no questions. Score it with quality.command."
        raise spec.error(("quality", "file"), problem)
    can_compare = spec.output_check and has_real_weights(baseline) and not workload.is_pooling
    if not (questions or quality.command or can_compare):
        unchecked = "With output_check: false and no quality.file, nothing checks a lossy config's quality."
        return GateSetup(notes=(unchecked,) if spec.allow_lossy and not spec.output_check else ())
    asked = [(each.content, list(map(str, each.answers)), each.settings) for each in questions]
    gate = Gate(
        basis=digest([asked, quality.match, quality.max_tokens, quality.command, *_scripts(spec)]),
        questions=len(questions),
        has_command=bool(quality.command),
        **quality.model_dump(include={"match", "max_drop", "min_agreement"}),
    )
    task = QualityTask(
        gate.basis,
        tuple(questions),
        quality.match,
        quality.max_tokens,
        quality.command,
        spec.origin.folder,
        quality.timeout,
    )
    notes = [f"These fields of quality.file are not used: {', '.join(unused)}."] if unused else []
    if 0 < len(questions) < (needed := questions_needed(gate.max_drop) or 0):
        notes.append(
            f"quality.file is too small to rule out a drop of {100 * gate.max_drop:g}%: that takes at least "
            f"{needed:,} questions, and it has {len(questions):,}. Chance may pass or refuse a config."
        )
    return GateSetup(gate, task, tuple(notes))
