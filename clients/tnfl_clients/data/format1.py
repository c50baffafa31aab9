"""The dataset digest of format 1. Frozen: sweeps and site approvals store its value."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd


def compute_dataset_digest(
    metadata: pd.DataFrame,
    features: list[str],
    column_blocks: Iterable[np.ndarray],
    *,
    target_column: str,
    split_index_column: str,
    library_size_column: str,
) -> str:
    """Return the digest of `metadata` in its column order, of `features` and of the values.

    The keyword arguments name internal columns, which are hashed under their format-1 names.
    """
    names = {target_column: "age", split_index_column: "role", library_size_column: "reads"}
    digest = hashlib.sha256(metadata.rename(columns=names).to_csv(index=False).encode())
    digest.update(repr(features).encode())
    for block in column_blocks:
        digest.update(np.ascontiguousarray(block.T).data)
    return digest.hexdigest()
