"""Whether a config still answers well. There are two checks.

The output check finds garbage. `output_check` asks fixed prompts of each launch, and `reference` picks the
launch whose answers the others are held against.

The quality gate finds a smaller loss, in configs that change numerics. `gate` says what they must show. A
launch is given a `task`, and takes a `sample` in one of three ways:

- the user's `questions`, whose `answers` are right or wrong by `answer_match`;
- the user's own `scorer`;
- with neither, its `agreement` with the baseline's tokens on the `agreement_prompts`.

The driver turns two samples into `scores`, and all of a study's into the `decision` on each config.
"""
