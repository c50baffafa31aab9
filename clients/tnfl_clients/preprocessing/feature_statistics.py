"""The payload of the statistics phase, to which each site adds its training rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from tnfl_clients.data.dataset import Dataset
from tnfl_clients.data.genes import iter_expression_masks
from tnfl_clients.data.value_types import PER_MILLION_TYPES, ValueType
from tnfl_clients.preprocessing.scale_checks import check_scale
from tnfl_clients.preprocessing.sufficient_statistics import (
    compute_standardized_products,
    compute_sufficient_statistics,
)
from tnfl_clients.preprocessing.target_histogram import TargetHistogram
from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_clients.serialization import deserialize_arrays, read_header, serialize_arrays
from tnfl_strategies.protocol.errors import TnflError

MAX_LEVELS = 64


class _Header(BaseModel):
    row_counts: dict[str, int]
    sexes: list[str]
    value_type: ValueType
    stratum_count: int
    max_auc: float


@dataclass(frozen=True)
class FeatureStatistics:
    """`sums` maps each tissue to its sufficient statistics. Without tissues, the only key is "".

    For RNA counts, `expressed_counts` is the number of (site, tissue) strata that express each
    gene, out of `stratum_count`. `within_site_products` is the sum of each stratum's
    `compute_standardized_products`. `max_auc` is the lowest limit of the sites so far.
    """

    sums: dict[str, np.ndarray] = field(default_factory=dict)
    row_counts: dict[str, int] = field(default_factory=dict)
    sexes: frozenset[str] = frozenset()
    target_histogram: TargetHistogram = field(default_factory=TargetHistogram)
    value_type: ValueType = "as given"
    expressed_counts: np.ndarray = field(default_factory=lambda: np.zeros(1))
    stratum_count: int = 0
    within_site_products: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    max_auc: float = 1.0

    def accumulate(
        self,
        train: Dataset,
        features: list[str],
        include_logs: bool,
        policy: DisclosurePolicy,
        is_kept: Callable[[str], bool] | None = None,
    ) -> FeatureStatistics:
        """Return these statistics with one site's training rows added.

        Features for which `is_kept` is true are exempt from the unit check.
        """
        sums, row_counts = dict(self.sums), dict(self.row_counts)
        products = self.within_site_products
        tissues = train.get_metadata_column("tissue")
        value_types = {train.value_type, self.value_type}
        include_logs = include_logs or train.value_type in PER_MILLION_TYPES
        for tissue in _list_reportable_levels(train, "tissue", policy):
            rows = train if (tissues == tissue).all() else train[tissues == tissue]
            local = compute_sufficient_statistics(rows, features, include_logs, policy)
            if tissue in sums:
                if len(value_types) > 1 and value_types.intersection(PER_MILLION_TYPES):
                    raise TnflError(
                        "Some centers have RNA counts or TPM, and others another value type."
                    )
                check_scale(local, sums[tissue], features, is_kept)
            sums[tissue] = sums.get(tissue, 0) + local
            products = products + compute_standardized_products(local)
            row_counts[tissue] = row_counts.get(tissue, 0) + len(rows)
        sexes = self.sexes | set(_list_reportable_levels(train, "sex", policy)) - {""}
        if max(len(sums), len(sexes)) > MAX_LEVELS:
            raise TnflError(f"The sex or tissue column has more than {MAX_LEVELS} values.")
        masks = list(iter_expression_masks(train, features, policy))
        return FeatureStatistics(
            sums,
            row_counts,
            sexes,
            self.target_histogram.accumulate(train.target, train.subject_index, policy),
            max(value_types),
            sum(masks, self.expressed_counts),
            self.stratum_count + len(masks),
            products,
            min(self.max_auc, policy.max_auc),
        )

    def to_bytes(self) -> bytes:
        arrays = {str(i): self.sums[tissue] for i, tissue in enumerate(self.row_counts)}
        arrays |= {"histogram": self.target_histogram.sums, "expressed": self.expressed_counts}
        arrays |= {"within_site_products": self.within_site_products}
        header = _Header(
            row_counts=self.row_counts,
            sexes=sorted(self.sexes),
            value_type=self.value_type,
            stratum_count=self.stratum_count,
            max_auc=self.max_auc,
        )
        return serialize_arrays(arrays, header.model_dump_json())

    @classmethod
    def from_bytes(cls, data: bytes) -> FeatureStatistics:
        header, arrays = _Header.model_validate_json(read_header(data)), deserialize_arrays(data)
        return cls(
            {tissue: arrays[str(i)] for i, tissue in enumerate(header.row_counts)},
            header.row_counts,
            frozenset(header.sexes),
            TargetHistogram(arrays["histogram"]),
            header.value_type,
            arrays["expressed"],
            header.stratum_count,
            arrays["within_site_products"],
            header.max_auc,
        )


def _list_reportable_levels(dataset: Dataset, column: str, policy: DisclosurePolicy) -> list[str]:
    """Return the values of `column` that at least `policy.min_cell_size` subjects have."""
    counts = dataset.metadata["subject_id"].groupby(dataset.get_metadata_column(column)).nunique()
    return sorted(counts.index[counts >= policy.min_cell_size])
