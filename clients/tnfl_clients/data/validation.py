"""The warnings and errors that are collected while data are loaded."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from tnfl_clients.privacy.policy import DisclosurePolicy
from tnfl_strategies.protocol.errors import TnflError

logger = logging.getLogger("tnfl")


@dataclass
class ValidationReport:
    """Messages with a public and a private part, and what was inferred about each file.

    `inferred_options` maps a file name to the options that reproduce its inferences.
    `column_roles` has one table for each file, also for a file that has errors.
    """

    policy: DisclosurePolicy = field(default_factory=DisclosurePolicy)
    warnings: list[TnflError] = field(default_factory=list)
    errors: list[TnflError] = field(default_factory=list)
    inferred_options: dict[str, dict[str, str]] = field(default_factory=dict)
    column_roles: list[pd.DataFrame] = field(default_factory=list)

    def add_warning(self, public_message: str, private_message: str = "") -> None:
        self.warnings.append(TnflError(public_message, private_message))

    def add_error(self, public_message: str, private_message: str = "") -> None:
        self.errors.append(TnflError(public_message, private_message))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record a `TnflError` instead of raising it, so that later errors are also detected."""
        try:
            yield
        except TnflError as error:
            self.errors.append(error)

    def raise_if_errors(self) -> None:
        """Log the public part of each warning, and raise all errors as one."""
        for message in dict.fromkeys(warning.public_message for warning in self.warnings):
            logger.warning("%s", message)
        self.warnings.clear()
        if self.errors:
            raise TnflError.combine(self.errors)
