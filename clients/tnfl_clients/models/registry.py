"""The model registry.

To add a model, write a module in this package that has the name of the backbone and defines
`build_model(config, preprocessor)`. Then add the name and its hyperparameters to
`tnfl_strategies.protocol.hyperparameters`.
"""

from importlib import import_module

from tnfl_clients.models.backbone import Backbone
from tnfl_clients.preprocessing.preprocessor import Preprocessor
from tnfl_strategies.protocol.hyperparameters import ModelConfig

_MODULE_ALIASES = {"dann": "ensemble"}


def create_model(preprocessor: Preprocessor, config: ModelConfig) -> Backbone:
    """Return an untrained model. Its module, and so XGBoost, is imported on first use."""
    # `ModelConfig` restricts `backbone` to known names, so a file cannot choose another module.
    module_name = _MODULE_ALIASES.get(config.backbone, config.backbone)
    return import_module(f"{__package__}.{module_name}").build_model(config, preprocessor)
