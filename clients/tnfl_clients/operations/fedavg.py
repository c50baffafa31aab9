"""A site's part of the FedAvg baseline, in the records that Flower's FedAvg expects."""

from itertools import islice

from flwr.app import ArrayRecord, MetricRecord, RecordDict

from tnfl_clients.clock import load_model
from tnfl_clients.hardware import seed_torch
from tnfl_clients.models.backbone import Backbone
from tnfl_clients.operations.local_training import prepare_training_rows
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_clients.site import Site
from tnfl_strategies.protocol.configs import TrainingConfig
from tnfl_strategies.protocol.messages import LocalTrainingRequest


def train_round(site: Site, content: RecordDict) -> RecordDict:
    """Train the received model for `fedavg_epochs`, and return its weights and the row count."""
    config, preprocessor, model = _parse_request(site, content)
    data = prepare_training_rows(site, preprocessor)
    base = config.hyperparameters
    schedule = {"batch": base.fedavg_batch, "learning_rate": base.fedavg_learning_rate}
    with seed_torch(config.seed, site.center.name, content["config"]["server-round"]):
        epochs = model.iter_epochs(data, base.model_copy(update=schedule), site.policy)
        list(islice(epochs, base.fedavg_epochs))
    metrics = MetricRecord({"num-examples": len(data)})
    return RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})


def validate_round(site: Site, content: RecordDict) -> RecordDict:
    """Return the error on the tuning split, which is empty or reaches the minimum cell size."""
    _, preprocessor, model = _parse_request(site, content)
    data = preprocessor.prepare(site.center.get_split("tune"), site.device)
    error = float((model.predict(data.inputs) - data.target).abs().mean()) if len(data) else 0.0
    return RecordDict({"metrics": MetricRecord({"num-examples": len(data), "mae": error})})


def _parse_request(
    site: Site, content: RecordDict
) -> tuple[TrainingConfig, Preprocessor, Backbone]:
    record = content.config_records["config"]
    request = LocalTrainingRequest.model_validate(
        {name: record[name] for name in LocalTrainingRequest.model_fields}
    )
    config = TrainingConfig.model_validate_json(request.settings)
    preprocessor = Preprocessor.from_bytes(request.preprocessor)
    weights = content.array_records["arrays"].to_torch_state_dict()
    model = load_model(preprocessor, config.architecture, weights)
    return config, preprocessor, model.to(site.device)
