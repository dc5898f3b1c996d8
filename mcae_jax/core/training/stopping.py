"""The rule by which all training stops early."""

import math
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class EarlyStopping:
    """Ends training after `patience` reports without a better score, lower being better.

    Attributes:
        slack: a later model is preferred while its score is within this of the best.
        tolerance: a smaller improvement does not count against the patience.
    """

    patience: int | None = None
    slack: float = 0
    tolerance: float = 0
    best_score: float = math.inf
    stale_reports: int = 0

    @property
    def exhausted(self) -> bool:
        return self.stale_reports >= (self.patience or math.inf)

    def keeps(self, score: float) -> bool:
        """Whether a model with this score takes the place of the one kept so far."""
        return score < self.best_score + self.slack

    def after(self, score: float) -> Self:
        stale = 0 if self.keeps(score + self.tolerance) else self.stale_reports + 1
        return replace(self, best_score=min(self.best_score, score), stale_reports=stale)
