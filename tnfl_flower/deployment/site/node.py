"""A site's SuperNode, in one long-running process.

The stock `flower-supernode` runs any app bundle that it receives, in a new process for each
message. This node never fetches a bundle: every message goes to the installed `PolicyMiddleware`.
"""

import time

from tnfl_clients.data.splits import SiteDataset
from tnfl_flower._flower.supernode import CONNECTION_ERRORS, FleetConnection, is_activation_rejected
from tnfl_flower.deployment import directories
from tnfl_flower.deployment.site.middleware import PolicyMiddleware
from tnfl_flower.deployment.site.store import SiteStore
from tnfl_strategies.protocol.errors import TnflError
from tnfl_strategies.protocol.progress import ProgressCallback

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.1, 5.0


def run_node(
    store: SiteStore, progress: ProgressCallback, center: SiteDataset | None = None
) -> None:
    """Serve the coordinator's requests until the run finishes, reconnecting as often as needed.

    `center` is the site's data, if the caller has already loaded them.
    """
    with directories.lock_directory(store.path):
        middleware = PolicyMiddleware(store, progress, center)
        address, certificate = middleware.plan.address, middleware.plan.certificate
        max_megabytes, last_status, delay = store.policy.largest_message, "", MIN_RETRY_SECONDS
        progress(f"Ready for plan {middleware.plan_id}")
        while not middleware.is_finished:
            try:
                connection = FleetConnection(address, certificate, store.node_key, max_megabytes)
                with connection.open():
                    progress(f"Connected to {address}")
                    last_status, delay = "", MIN_RETRY_SECONDS
                    while not middleware.is_finished:
                        connection.serve_request(middleware.handle, middleware.reject)
            except CONNECTION_ERRORS as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise TnflError(
                        f"The server at {address} does not have the plan's certificate."
                    ) from None
                status = _describe_connection_error(error, address)
                if not middleware.is_finished and status != last_status:
                    progress(last_status := status)
                time.sleep(delay := min(2 * delay, MAX_RETRY_SECONDS))
        progress(
            "The run is finished. The clock and this site's accelerations are in "
            f"{middleware.output_directory}"
        )


def _describe_connection_error(error: Exception, address: str) -> str:
    if is_activation_rejected(error):
        return (
            f"The coordinator at {address} does not admit this site: it runs another plan, or the "
            "system clocks differ. Waiting."
        )
    return f"Waiting for the coordinator at {address}"
