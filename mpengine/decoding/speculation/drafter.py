"""The one interface through which a job speculates."""

from abc import ABC, abstractmethod

from mpengine.decoding.job import Rounds
from mpengine.decoding.speculation.policy import Policy


class Drafter[Verified](ABC):
    """A job calls `speculate` in place of a plain round, if it has a policy and `is_ready`."""

    @abstractmethod
    def is_ready(self) -> bool:
        """Drafting would make sense now. It does not while a prefill is still to be done."""

    @abstractmethod
    def propose(self, policy: Policy) -> Rounds[None]:
        """Draft what the policy chooses, which may be nothing. The draft model takes rounds."""

    @abstractmethod
    def verify(self) -> Rounds[Verified]:
        """Run the real model once, over the text's end and the draft. Keep what it agrees with."""

    @abstractmethod
    def report(self, policy: Policy) -> None:
        """Tell the policy what was accepted."""

    def speculate(self, policy: Policy) -> Rounds[Verified]:
        yield from self.propose(policy)
        verified = yield from self.verify()
        self.report(policy)
        return verified
