"""Handlers of the `local` and `fedavg` baselines, which send a site's model to the coordinator."""

from collections.abc import Iterator

from flwr.app import RecordDict
from pydantic import Field

from tnfl_clients.operations import fedavg, local_training
from tnfl_clients.operations.handler import (
    ApprovedPlan,
    Disclosure,
    Handler,
    RunState,
    register_handler,
)
from tnfl_clients.site import Site
from tnfl_strategies.protocol import operations
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.messages import HopResponse, LocalTrainingRequest

SETTINGS_NOT_APPROVED = "The settings are rejected: they are not those that the steward approved."


@register_handler
class LocalTrainingHandler(Handler[LocalTrainingRequest, HopResponse]):
    operation = operations.TRAIN_LOCAL

    def authorize(self, request: LocalTrainingRequest, approved: ApprovedPlan) -> None:
        approved.require_method("local")
        _validate_inputs(request, approved)

    def get_step_key(self, request: LocalTrainingRequest) -> str:
        return "local"

    def handle(self, request: LocalTrainingRequest, site: Site, state: RunState) -> HopResponse:
        return local_training.train_local_model(site, request)

    def describe_disclosures(
        self, request: LocalTrainingRequest, response: HopResponse, site: Site
    ) -> Iterator[Disclosure]:
        yield _describe_model(site)


class RoundConfig(LocalTrainingRequest):
    """The "config" record of a message from Flower's FedAvg."""

    server_round: int = Field(alias="server-round")


class FedAvgHandler(Handler[RecordDict, RecordDict]):
    """Base class of the two operations that run once in each FedAvg round."""

    def authorize(self, request: RecordDict, approved: ApprovedPlan) -> None:
        approved.require_method("fedavg")
        config = RoundConfig.model_validate(dict(request["config"]))
        if not 1 <= config.server_round <= approved.settings.hyperparameters.fedavg_rounds:
            raise TnflError(SETTINGS_NOT_APPROVED)
        _validate_inputs(config, approved)

    def get_step_key(self, request: RecordDict) -> str:
        config = RoundConfig.model_validate(dict(request["config"]))
        return f"{self.operation.message_type}-{config.server_round}"


@register_handler
class FedAvgTrainHandler(FedAvgHandler):
    operation = operations.FEDAVG_TRAIN

    def handle(self, request: RecordDict, site: Site, state: RunState) -> RecordDict:
        return fedavg.train_round(site, request)

    def describe_disclosures(
        self, request: RecordDict, response: RecordDict, site: Site
    ) -> Iterator[Disclosure]:
        yield _describe_model(site)


@register_handler
class FedAvgEvaluateHandler(FedAvgHandler):
    operation = operations.FEDAVG_EVALUATE

    def handle(self, request: RecordDict, site: Site, state: RunState) -> RecordDict:
        return fedavg.validate_round(site, request)

    def describe_disclosures(
        self, request: RecordDict, response: RecordDict, site: Site
    ) -> Iterator[Disclosure]:
        count = site.center.get_split("tune").subject_count
        yield Disclosure("validation error", subject_count=count, min_cell_size=count)


def _validate_inputs(request: LocalTrainingRequest, approved: ApprovedPlan) -> None:
    if request.settings != approved.plan.settings:
        raise TnflError(SETTINGS_NOT_APPROVED)
    approved.verify_preprocessor(request.preprocessor)


def _describe_model(site: Site) -> Disclosure:
    count = site.center.get_split("train").subject_count
    return Disclosure("own model", subject_count=count, min_cell_size=count)
