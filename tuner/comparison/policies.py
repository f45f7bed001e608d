"""What counts as a gain or a loss, for each use of a comparison. Sizes are logarithms."""

import math

from tuner.comparison.comparison import Comparison, Policy

MOST_ROUNDS = 10
# A smaller gain is not worth more launches.
WORTHWHILE = math.log(1.05)
# One relaunch of each side can confirm a lead of this much.
CLEAR_LEAD = math.log(1.25)
# Over all rounds and finalists, this keeps false gains under 2%. benchmarks/confirmation.py checks that.
RISK_PER_LOOK = 0.0015

# A finalist against the baseline. It ties once a worthwhile gain has become unlikely.
CONFIRMATION = Policy(
    gain_risk=RISK_PER_LOOK,
    loss_risk=RISK_PER_LOOK,
    is_tie=lambda found: found.mean + found.error / 3 < WORTHWHILE,
)
# The same, where a clear lead in the search has come again in the first round.
FIRST_ROUND = Policy(gain_risk=0.005, loss_risk=0.005)
# Two finalists that have both beaten the baseline.
BETWEEN_FINALISTS = Policy(gain_risk=0.05, loss_risk=0.05)
# Two figures that were each measured once.
SINGLE_LAUNCHES = Policy(least_gain=WORTHWHILE, least_loss=WORTHWHILE)
# A config with one of its changes, against the same config without it.
EXPLANATION = Policy(
    least_gain=WORTHWHILE,
    least_loss=WORTHWHILE,
    gain_risk=RISK_PER_LOOK,
    loss_risk=RISK_PER_LOOK,
    is_obvious=lambda found: abs(found.mean) > max(CLEAR_LEAD, 4 * found.error),
    is_tie=lambda found: abs(found.mean) < WORTHWHILE and found.error <= 2 * WORTHWHILE,
)


def simplification(most_loss: float) -> Policy:
    """A config with fewer changes, against the one that it was made from. The simpler wins a tie."""
    return Policy(least_gain=math.inf, least_loss=most_loss)


def retune(threshold: float, *, is_last_round: bool) -> Policy:
    """The committed config after a change, against itself before. `threshold` is a share of its capacity."""
    least_gain, least_loss = math.log1p(threshold), -math.log1p(-threshold)
    # A tie must rule out a loss this far beyond the threshold.
    slack = 0.10 if is_last_round else 0.05

    def is_tie(found: Comparison) -> bool:
        may_be_a_gain = found.mean > least_gain and not is_last_round
        may_be_a_loss = found.mean < -least_loss or found.mean - found.margin(0.1) <= -least_loss - slack
        return not (may_be_a_gain or may_be_a_loss)

    return Policy(least_gain, least_loss, gain_risk=RISK_PER_LOOK, loss_risk=0.007, is_tie=is_tie)


def is_worthwhile(lead: float) -> bool:
    """Of one single launch over another."""
    return Comparison(lead).finding(SINGLE_LAUNCHES) == "better"
