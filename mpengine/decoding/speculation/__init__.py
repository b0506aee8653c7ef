"""Speculative decoding: draft some tokens cheaply, and verify them all in one real step.

That step costs little more than a plain one, since both are bound by reading the weights. A draft
token is accepted only if it is what the real model draws anyway, so the text never changes.

- `speculator.py`: whether a job may speculate now. All that the scheduler sees.
- `drafter.py`: the interface that a job uses: propose, verify, report.
- `chain.py` and `tree.py`: the drafters for one sample and for a beam search.
- `guesses.py`: the draft model's best two tokens, and how far their margin can be trusted.
- `policy.py`: where draft tokens come from and how many, by `costs.py` and by acceptance rates.
- `lookup.py`: drafts from the text's own past.
"""
