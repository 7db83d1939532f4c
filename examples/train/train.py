"""Data-parallel training on CPUs, which resumes from its checkpoint and gets the same result to the last bit.

A small network learns to tell the arms of a three-armed spiral apart.
"""

import argparse
import math
import os
import socket
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

ARMS = 3
WIDTH = 64
BATCH = 256
PAUSE_SECONDS = 0.01  # after each step, or a quick machine would be done before anyone could kill a node


def batch(seed):
    """Made from the seed alone, so that a resumed run sees the batches that it would have seen."""
    random = torch.Generator().manual_seed(seed)
    arm = torch.randint(ARMS, (BATCH,), generator=random)
    radius = torch.rand(BATCH, generator=random)
    angle = 2 * math.pi * (arm / ARMS + radius) + 0.4 * torch.randn(BATCH, generator=random)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arm


def say(text):
    if dist.get_rank() == 0:
        print(f"train: {text}", flush=True)


def save(path, state):
    """A crash in the middle leaves the last checkpoint whole."""
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def train(steps, save_every, checkpoint):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    hosts = [None] * ranks
    dist.all_gather_object(hosts, socket.gethostname())
    say(f"ranks on {' '.join(hosts)}")

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, ARMS)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        say(f"resuming from step {done}")

    # Without this flag DDP regroups the gradients after a process's first step, which changes the rounding.
    parallel = DistributedDataParallel(model, find_unused_parameters=True)
    for step in range(done + 1, steps + 1):
        points, arms = batch(seed=step * ranks + rank)
        loss = nn.functional.cross_entropy(parallel(points), arms)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(PAUSE_SECONDS)
        if step % save_every == 0 and rank == 0:
            save(checkpoint, {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()})
            say(f"step {step} of {steps}, loss {loss.item():.4f}, saved")

    points, arms = batch(seed=0)
    say(f"final loss {nn.functional.cross_entropy(model(points), arms).item():.12f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    options = parser.parse_args()
    dist.init_process_group("gloo")
    train(options.steps, options.save_every, options.checkpoint)
    dist.destroy_process_group()
