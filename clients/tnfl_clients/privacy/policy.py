"""The limits that a site applies to everything that leaves it."""

from dataclasses import dataclass

from tnfl_strategies.protocol.messages import MIN_CELL_SIZE


@dataclass(frozen=True)
class DisclosurePolicy:
    """A required argument of every function that computes a value which can leave the site.

    `min_cell_size` is the minimum number of subjects that contribute to any statistic.
    `max_auc` is the limit on the AUC of membership inference. 1 is no limit.
    """

    min_cell_size: int = MIN_CELL_SIZE
    max_auc: float = 1.0

    def __post_init__(self) -> None:
        if self.min_cell_size < MIN_CELL_SIZE:
            raise ValueError(f"min_cell_size={self.min_cell_size} is below {MIN_CELL_SIZE}.")

    def format_count(self, count: int, noun: str) -> str:
        """Return `count` followed by `noun`, with a count below the minimum suppressed."""
        is_suppressed = count < self.min_cell_size
        return f"Fewer than {self.min_cell_size} {noun}" if is_suppressed else f"{count} {noun}"
