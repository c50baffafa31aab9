"""The Flower ClientApp, which dispatches each message to the handler of its operation."""

import importlib
import logging
import pkgutil
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message
from flwr.clientapp import ClientApp

from tnfl_clients import operations
from tnfl_clients.hardware import limit_threads
from tnfl_clients.operations.handler import HANDLERS, RunState
from tnfl_clients.site import Site
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.serde import (
    REJECTED_ERROR_CODE,
    deserialize_payload,
    serialize_payload,
)

STATE_RECORD = "tnfl"
"""Key of the `RunState` in a node's `Context.state`."""
logger = logging.getLogger("tnfl")

# Importing a module registers its handlers.
for _module in pkgutil.iter_modules(operations.__path__, f"{operations.__name__}."):
    importlib.import_module(_module.name)


def build_client_app(get_site: Callable[[Context], Site]) -> ClientApp:
    """Return a ClientApp that serves every operation for the site that `get_site` selects."""
    app = ClientApp()
    for message_type in HANDLERS:
        category, _, action = message_type.partition(".")
        getattr(app, category)(action or "default")(partial(_handle_message, get_site))
    return app


def _handle_message(
    get_site: Callable[[Context], Site], message: Message, context: Context
) -> Message:
    """Catch every exception: Flower would forward its text and traceback, which can quote rows."""
    message_type, prefix = message.metadata.message_type, ""
    try:
        site, handler = get_site(context), HANDLERS[message_type]
        prefix = f"Center {site.center.name!r}: "
        request = deserialize_payload(handler.operation.request_type, message.content)
        fields: dict[str, Any] = dict(context.state.get(STATE_RECORD, {}))
        state = RunState(**fields)
        with limit_threads(site.hardware.threads):
            response = handler.handle(request, site, state)
        state.completed_steps.append(handler.get_step_key(request))
        context.state[STATE_RECORD] = ConfigRecord(asdict(state))
        return Message(serialize_payload(response), reply_to=message)
    except TnflError as error:
        reason = error.public_message
    except Exception as error:
        logger.debug("The handler of %s failed.", message_type, exc_info=True)
        reason = f"It failed with {type(error).__name__} on {message_type}."
    return Message(Error(REJECTED_ERROR_CODE, prefix + reason), reply_to=message)
