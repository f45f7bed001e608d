"""What the journal does to earlier launches."""

from tests.support.results import curve
from tests.support.studies import definition
from tuner.study.journal import Journal


def test_a_comparison_that_has_to_leave_its_node_starts_again():
    study = definition()
    journal = Journal(study.flags)
    for comparison, node in ((None, "a"), ("first", "a"), ("first", "a"), ("first", "b")):
        launch = journal.add(
            "confirmation" if comparison else "baseline", study.baseline, comparison=comparison
        )
        journal.place(launch, node)
        journal.finish(launch, curve((1, 10, 50)))
    assert [launch.state for launch in journal.launches] == ["complete", "fail", "fail", "complete"]
