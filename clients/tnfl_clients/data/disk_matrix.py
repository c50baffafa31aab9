"""A matrix that is too large for memory, stored in an anonymous temporary file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import count

import numpy as np

from tnfl_clients.io.table import BLOCK_VALUE_COUNT
from tnfl_strategies.protocol.errors import TnflError


class DiskBackedMatrix:
    """Row-major float32 values of shape (n_samples, n_features). Indexing returns a row view.

    The file is read and not mapped, because mapped pages would count as the process's memory.
    """

    def __init__(self, row_count: int, features: list[str]) -> None:
        self.rows, self.features = np.arange(row_count), features
        self._feature_indices: dict[str, int] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> DiskBackedMatrix:
        view = copy(self)
        view.rows = self.rows[rows]
        return view

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        values = np.empty((len(self), len(range(len(self.features))[start:stop])), np.float32)
        for row, row_values in zip(self.rows, values, strict=True):
            self._seek(row, start)
            self._file.readinto(row_values.data)
        return values

    def write(self, start: int, values: np.ndarray) -> None:
        try:
            for row, row_values in zip(self.rows, np.ascontiguousarray(values), strict=True):
                self._seek(row, start)
                self._file.write(row_values.data)
            self._file.flush()
        except OSError as error:
            raise TnflError(
                f"The temporary file for the values cannot be written: {error.strerror}. "
                "Set TMPDIR to a larger disk."
            ) from None

    def select_features(self, features: Sequence[str]) -> np.ndarray:
        """Return the values of `features`, with NaN for those that the matrix lacks."""
        if not self._feature_indices:
            self._feature_indices.update(zip(self.features, count()))
        columns = np.array([self._feature_indices.get(name, -1) for name in features])
        values = np.empty((len(self), len(columns)), np.float32)
        for i in range(len(self)):
            self[i : i + 1].read()[0].take(columns, out=values[i], mode="clip")
        values[:, columns < 0] = np.nan
        return values

    def iter_column_blocks(self) -> Iterator[np.ndarray]:
        step = max(1024, BLOCK_VALUE_COUNT // len(self))
        return (self.read(start, start + step) for start in range(0, len(self.features), step))

    def update(self, transform: Callable[[np.ndarray, slice], None]) -> None:
        """Apply `transform(values, rows)` in place to consecutive blocks of rows."""
        step = max(1, BLOCK_VALUE_COUNT // len(self.features))
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            transform(values := self[rows].read(), rows)
            self[rows].write(0, values)

    def _seek(self, row: np.integer, column: int) -> None:
        self._file.seek(4 * (int(row) * len(self.features) + column))
