"""One of two processes that train layers on unequal shares of each batch. Its argument is its rank."""

import sys
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from qnbmf.nn import BinaryCoder


def trained(rows=slice(None), wrap=lambda coder: coder, **settings):
    """Return the basis of a layer that has seen the given `rows` of five batches."""
    torch.manual_seed(0)
    module = wrap(coder := BinaryCoder(6, 4, **settings))
    for batch in 3 + torch.randn(5, 60, 6)[:, rows]:
        coder.loss(batch, module(batch)).backward()
    return coder.basis.detach()


if __name__ == "__main__":
    rank = int(sys.argv[1])
    distributed.init_process_group("gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=2)
    share = slice(25, None) if rank else slice(25)
    own_group = [distributed.new_group([member]) for member in range(2)][rank]
    bases = {
        "told": trained(share, DistributedDataParallel, sync=True),
        "one share is empty": trained(slice(None) if rank else slice(0), sync=True),
        "not told, under DDP": trained(share, DistributedDataParallel),
        "not told": trained(share),
        "own group": trained(share, sync=own_group),
    }
    torch.save(bases, f"{rank}.pt")
    distributed.destroy_process_group()
