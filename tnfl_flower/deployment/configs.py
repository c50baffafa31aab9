"""Options of the deployment commands. Imports are light, because `tnfl --help` loads them."""

from typing import Annotated, Literal

from pydantic import Field

from tnfl_strategies.protocol.base_config import (
    BaseConfig,
    CliOption,
    NameList,
    build_choices_validator,
)
from tnfl_strategies.protocol.configs import DEFAULT_MAX_AUC
from tnfl_strategies.protocol.messages import MIN_CELL_SIZE

OptInMethod = Literal["fedavg", "local"]
"""The methods that disclose a site's local model to the coordinator."""


class SitePolicy(BaseConfig):
    """The name and the limits of a site. No plan or message can change them."""

    name: str = Field(
        min_length=1,
        max_length=100,
        pattern=r"^[^\x00-\x1f\x7f-\x9f]+$",
        description="Name of the site in the consortium.",
    )
    limit: int = Field(
        MIN_CELL_SIZE,
        ge=MIN_CELL_SIZE,
        description="Minimum number of subjects behind any statistic that leaves the site.",
    )
    max_auc: float = Field(
        DEFAULT_MAX_AUC,
        gt=0.5,
        le=1,
        description="Limit on the AUC of membership inference for a model that leaves the site. "
        "No plan can raise it. 1: no limit.",
    )
    allow: Annotated[tuple[OptInMethod, ...], build_choices_validator(OptInMethod)] = Field(
        (), description="Methods to permit that disclose the site's local model to the coordinator."
    )
    largest_message: int = Field(512, gt=0, description="Maximum size of a message, in MB.")


class PlanningConfig(BaseConfig):
    """Options of `tnfl coordinator plan`."""

    drop: NameList = Field((), description="Registered sites to exclude from the plan.")


class RunnerConfig(BaseConfig):
    """Options of `tnfl coordinator start`. The minimum timeout spans a few heartbeats."""

    timeout: float = Field(
        3600, ge=5, description="Stop after this many seconds without a site's heartbeat."
    )
    listen: Annotated[str, CliOption(metavar="HOST:PORT")] = Field(
        "", description="Address to bind. Default: the port of the plan's address."
    )
    overwrite: bool = Field(False, description="Replace existing results.")
