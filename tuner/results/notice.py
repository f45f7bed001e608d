"""Something that a reader should know, as a code and its values. report/notices.py has the words."""

from typing import Any, Literal

from tuner.core.record import Record

NoticeCode = Literal[
    # Worded where it arose: while the spec was fitted to the engine, or by an earlier release.
    "text",
    # A study's figures.
    "flag_rewritten",
    "caveat",
    "too_few_requests",
    "not_confirmed_at_peak",
    "figures_of_peak",
    "stray_error",
    "faster_with_errors",
    "cache_grows_once_compiled",
    "outside_the_space",
    "configs_too_large",
    # What its engine said beforehand.
    "defaults_not_asked",
    "skipped",
    # Its confirmation.
    "baseline_keeps_failing",
    "baseline_keeps_missing_slo",
    "baseline_launched_once",
    "baseline_has_no_margin",
    "baseline_drifted",
    "dropped_for_failure",
    "dropped_for_slo",
    "relaunch_failed",
    "stress_failed",
    "stress_timed_out",
    "finalist_not_better",
    "slows_down",
    "slowed_down_once",
    "not_soaked",
    "soak_cut_short",
    "soak_too_short",
    # Its quality.
    "output_unchecked",
    "baseline_answers_too_few",
    "baseline_refused_questions",
    "baseline_answers_cut_short",
    "scorer_shows_nothing",
    "gate_not_passed",
    "baseline_not_scored",
    "too_few_questions",
    "trials_not_scored",
    # What holds a config back.
    "kv_cache_full",
    "batch_limit_reached",
    "prefix_cache_evicts",
    "prefill_stalls_streams",
    "prompts_queue",
    "nothing_queues",
    # A point that was picked, and the rate that it serves.
    "picked_by_hand",
    "not_on_front",
    "below_rate",
    "needs_replicas",
    "too_few_replicas",
    # A retune's check.
    "stopped",
    "machine_failed",
    "fails",
    "fails_as_committed",
    "fails_under_new_spec",
    "output_changed",
    "now_slows_down",
    "nothing_to_compare",
    "too_few_launches",
    "capacity_measured",
    "under_new_spec",
    "under_old_spec",
    "quality_fell",
    "accepted_score_too_low",
    "quality_not_scored",
    "quality_not_compared",
    "quality_compared",
    "old_engine_fails",
    "stored_from_one_launch",
    "old_engine_drifted",
    "one_launch_failed",
    "now_outside_slo",
    # The check of a rate.
    "rate_launch_failed",
    "rate_not_measured",
    "rate_measured",
    "slowed_in_check",
]


# They say how the study went, and ask nothing of the user.
_FOR_THE_RECORD = (
    *("skipped", "configs_too_large", "defaults_not_asked", "figures_of_peak", "stray_error"),
    *("dropped_for_failure", "dropped_for_slo", "baseline_refused_questions", "baseline_not_scored"),
)
# Whoever serves the exported file should know these.
_OF_THE_CONFIG = (
    *("slows_down", "slowed_down_once", "stress_failed", "stress_timed_out", "cache_grows_once_compiled"),
    *("output_unchecked", "gate_not_passed", "not_confirmed_at_peak"),
    *("picked_by_hand", "not_on_front", "below_rate", "needs_replicas", "too_few_replicas"),
)


class Notice(Record):
    code: NoticeCode
    trial: int | None = None  # that it is about
    values: dict[str, Any] = {}  # JSON

    @property
    def is_a_warning(self) -> bool:
        """The user can act on it."""
        if self.code == "finalist_not_better":
            return not self.values["is_settled"]
        return self.code not in _FOR_THE_RECORD

    def bears_on_serving(self, trial: int) -> bool:
        if self.code == "text":
            return self.trial == trial
        return self.code in _OF_THE_CONFIG and self.trial in (None, trial)


def notice(code: NoticeCode, trial: int | None = None, **values: Any) -> Notice:
    return Notice(code=code, trial=trial, values=values)
