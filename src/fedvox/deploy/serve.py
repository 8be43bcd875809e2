"""Running a deployment's server as one process, which a service manager can restart."""

import shutil

from fedvox.deploy.flower.processes import Processes
from fedvox.deploy.setup.defaults import LOOPBACK
from fedvox.deploy.setup.layout import Deployment
from fedvox.errors import FedvoxError, log
from fedvox.files import exclusive
from fedvox.plugins import require


def serve(deployment: Deployment) -> None:
    require("flwr", "flower", "A server")
    activity, needs_gateway = deployment.activity, deployment.host != LOOPBACK
    if activity.halt_file.exists():
        raise FedvoxError(
            f"The run has stopped itself, because voided attempts were spending its budget. "
            f"{activity.halt_file.read_text().strip()} Cure that, and delete {activity.halt_file} to go on."
        )
    with (
        exclusive(deployment.server, f"A server is running in {deployment.path}"),
        activity.running(),
        Processes(deployment) as processes,
    ):
        activity.update(ready=None, ends_at=None)
        if needs_gateway and not shutil.which("nginx"):
            raise FedvoxError("Nodes reach the server through nginx, which is not on the PATH. Install it.")
        processes.start_link()
        if needs_gateway:
            processes.start("gateway", deployment.gateway())
        log.info(f"The server is up. It registers each node's public key that is put in {deployment.keys}.")
        processes.run()
