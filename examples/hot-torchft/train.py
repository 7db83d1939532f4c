"""Data-parallel training on CPUs that goes on through a hot swap, with no checkpoint.

Each task is one torchft replica of a small network, which learns a wave in the plane.
"""

import argparse
import hashlib
import os
import socket
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from torch import nn

from slurm_nvl import membership

REPLICA = int(os.environ["SLURM_PROCID"])
REPLICAS = int(os.environ["SLURM_NTASKS"])
WIDTH = 64
BATCH = 256
PEER_TIMEOUT = timedelta(seconds=5)  # a dead node answers nothing, so this is how a step comes to fail
SPARE_TIMEOUT = timedelta(minutes=15)  # long enough for a slice to move to another rack


class Gloo(torchft.ProcessGroupGloo):
    """Leaves out the labels for the flight recorder, which the gloo of PyTorch 2.6 refuses."""

    def configure(self, store_addr, replica_id, rank, world_size, *labels):
        super().configure(store_addr, replica_id, rank, world_size)


def batch(seed):
    """Made from the seed alone, so that a step that is tried again sees the same data."""
    points = torch.randn(BATCH, 2, generator=torch.Generator().manual_seed(seed))
    return points, (points[:, :1] * 2).sin() * points[:, 1:].cos()


def say(text):
    # One write, so that the replicas' lines do not mix.
    print(f"replica {REPLICA} on {socket.gethostname()}: {text}\n", end="", flush=True)


def digest(model):
    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    return hashlib.sha256(repr(weights).encode()).hexdigest()[:16]


def join(model, optimizer, store):
    """The manager hands the state of the most advanced replica to any that is behind."""

    def give():
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    def take(state):
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        say(f"got step {manager.current_step()} from a peer")

    manager = torchft.Manager(
        pg=Gloo(timeout=PEER_TIMEOUT),
        state_dict=give,
        load_state_dict=take,
        replica_id=f"replica{REPLICA}",
        min_replica_size=REPLICAS,  # wait for the spare, so that every step has the whole batch
        use_async_quorum=False,  # the spare has the state before its first forward pass
        init_sync=False,  # all start from one seed
        quorum_timeout=SPARE_TIMEOUT,
        max_retries=10,
        # This process is the whole of its replica.
        rank=0,
        world_size=1,
        store_addr=store.host,
        store_port=store.port,
    )
    return manager


def report_swaps(seen):
    now = membership.current()
    for position, spare in now.replaced_since(seen).items():
        say(f"{spare} has replaced {seen.nodes[position]} in rack {now.racks[position]}")
    return now


def train(steps, report_every):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    store = dist.TCPStore(socket.gethostname(), 0, is_master=True, wait_for_workers=False)
    manager = join(model, optimizer, store)
    seen = membership.current()

    while manager.current_step() < steps:
        manager.start_quorum()  # after a failure, this waits for the spare and forms the group again
        step = manager.current_step() + 1
        points, heights = batch(seed=step * REPLICAS + REPLICA)
        loss = nn.functional.mse_loss(model(points), heights)
        optimizer.zero_grad()
        loss.backward()
        # Not torchft's DistributedDataParallel, which in 0.2.0 raises if a peer dies as the group forms.
        for parameter in model.parameters():
            manager.allreduce(parameter.grad).wait()
        if not manager.should_commit():
            say(f"step {step} failed, and will be tried again")
            continue
        optimizer.step()
        if step % report_every == 0 and REPLICA == 0:
            seen = report_swaps(seen)
            say(f"step {step} of {steps}, loss {loss.item():.4f}")

    say(f"final weights {digest(model)}")
    manager.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--report-every", type=int, default=25)
    options = parser.parse_args()
    train(options.steps, options.report_every)
