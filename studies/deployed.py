"""A private recipe deployed over real node processes, beside its simulations.

    python studies/deployed.py TRAIN.jsonl TEST.jsonl --out runs/deployed [--deadline S] [KEY=VALUE]...

It follows the printed commands on loopback: `deploy`, each operator's `identity`, `pin` and `start`, and
`serve`. The last node is killed in the middle of the run, and started again. One simulation has the nodes'
noise, and one a trusted server's. All runs hold the same speakers out, and each site and simulation has a
ledger of people of its own under --out, so give it a public corpus. Each model is scored on test once.
"""

import argparse
import json
import math
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import fedvox
from fedvox.deploy.flower.processes import Processes, free_ports
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.setup.layout import Deployment
from fedvox.deploy.tryout import partition_speakers
from fedvox.manifest.index import Manifest
from fedvox.recipe.loading import parse_overrides
from fedvox.runs.results import Run


def at_site(folder: Path) -> mock._patch_dict:
    return mock.patch.dict(os.environ, FEDVOX_HOME=str(folder))


def run_deployed(deployment: Deployment, manifests: dict[str, Path], out: Path, restart_in: int) -> None:
    states = {name: NodeState(out / name / "node") for name in manifests}
    roster = out / "roster.txt"
    roster.write_text("".join(f"{fedvox.node.identity(home=state.path)}\n" for state in states.values()))
    for state in states.values():
        fedvox.node.pin(deployment.policy, roster=roster, home=state.path)
    with Processes(deployment, threads=1) as processes:

        def start(name: str) -> None:
            with at_site(out / name):
                processes.start_node(name, manifests[name], states[name])

        server = processes.start("serve", [sys.executable, "-m", "fedvox", "serve", str(deployment.path)])
        for name in manifests:
            start(name)
        victim, restarted = list(manifests)[-1], False
        while server.poll() is None:
            processes.check(may_end=["serve"])
            if (
                not restarted
                and max(states[victim].attempts().last_attempts.values(), default=-1) >= restart_in
            ):
                processes.kill(victim)
                start(victim)
                restarted = True
            time.sleep(0.5)
        processes.check(may_end=["serve"])
    assert restarted, "The run ended before the node was killed."


def scores(run: Run, test: Path) -> dict[str, object]:
    stated = {key: run.privacy.get(key) for key in ("epsilon", "noise_at", "voided_attempts", "held_out")}
    return {"test_wer": fedvox.evaluate(run.path, test).wer, "verdict": run.verdict, **stated}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--recipe", default="whisper-private")
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument(
        "--deadline", type=float, help="Seconds that each round lasts. The default is cautious."
    )
    parser.add_argument("--out", type=Path, required=True, help="A new folder.")
    arguments = parser.parse_intermixed_args()
    (out := arguments.out.absolute()).mkdir(parents=True)
    train, nodes = Manifest(arguments.train), arguments.nodes
    changes = {"privacy.population": len(train.speakers), "data.held_out": 0.2, "data.dev": None}
    changes |= {"model.language": train.language} if arguments.recipe.startswith("whisper") else {}
    changes |= parse_overrides(arguments.overrides)

    result: dict[str, object] = {}
    for place in ("nodes", "server"):  # These come first, because they find a mistake much sooner.
        with at_site(out / f"home-{place}"):
            noise = {"data.train": train.path, "privacy.noise_at": place, "privacy.nodes": nodes}
            simulated = fedvox.train(arguments.recipe, changes | noise, out=out / f"simulated-{place}")
            result[f"simulated-{place}"] = scores(simulated, arguments.test)

    port, link_port = free_ports(2)
    options = {"deadline": arguments.deadline, "node_speakers": math.ceil(len(train.speakers) / nodes)}
    with at_site(out / "server"):
        fedvox.deploy(
            arguments.recipe,
            changes,
            out=out / "deployment",
            nodes=nodes,
            port=port,
            link_port=link_port,
            **options,
        )
        deployment = Deployment.open(out / "deployment")
        middle = fedvox.status(deployment.path).rounds // 2
        run_deployed(deployment, partition_speakers(train, nodes, out), out, middle)
        result["deployed"] = scores(Run.open(deployment.run().path), arguments.test)
    result["sites"] = [asdict(fedvox.node.status(home=folder)) for folder in sorted(out.glob("node-*/node"))]
    (out / "result.json").write_text(json.dumps(result, indent=2))
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
