"""A user's own distributed program, which calls qnbmf. The tests start it twice, with the rank as its argument."""

import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch.distributed

from qnbmf.core import factorize
from qnbmf.estimators import BinaryFactorizer

SHARES = np.split(np.random.default_rng(0).random((90, 8)) * np.linspace(1, 3, 90)[:, None], [35])


def alone(samples):
    estimator = BinaryFactorizer(3, max_iter=2, random_state=0)
    return {"function": factorize(samples, 3).basis, "estimator": estimator.fit(samples).components_}


if __name__ == "__main__":
    rank, meeting = int(sys.argv[1]), Path(sys.argv[2], "meeting").as_uri()
    torch.distributed.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    found = alone(SHARES[rank])
    if rank == 0:
        found |= {f"only {name}": basis for name, basis in alone(SHARES[1]).items()}
    together = factorize(SHARES[rank], 3, group=torch.distributed.group.WORLD)
    np.savez(Path(sys.argv[2], f"{rank}.npz"), basis=together.basis, codes=together.codes, **found)
    torch.distributed.destroy_process_group()
