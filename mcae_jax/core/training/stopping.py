"""The rule by which all training stops early."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class EarlyStopping:
    """Ends training after `patience` reports without a better score, lower being better.

    Attributes:
        slack: a later model is preferred while its score is within this of the best.
        tolerance: a smaller improvement does not count against the patience.
        kept: the model to use. One whose score is not finite never is.
    """

    patience: int | None = None
    slack: float = 0
    tolerance: float = 0
    best_score: float = math.inf
    stale_reports: int = 0
    kept: Any = None

    @property
    def exhausted(self) -> bool:
        return self.stale_reports >= (self.patience or math.inf)

    def after(self, score: float, model: Any) -> Self:
        bar = self.best_score + self.slack
        return replace(
            self,
            best_score=min(self.best_score, score),
            stale_reports=0 if score + self.tolerance < bar else self.stale_reports + 1,
            kept=model if -math.inf < score < bar else self.kept,
        )
