"""What each scaling does to a table of customers.

python benchmarks/tables.py DATA [--quick]
"""

import argparse
from pathlib import Path

from qnbmf.datamodules import TableDataModule
from qnbmf.models import NBMF
from qnbmf.training import quiet, silent_trainer


def scaling(data: Path, quick: bool) -> None:
    """Fit the wholesale customers at rank 8, and score the six columns of spending in their own units."""
    for name in ("max", "auto") if quick else ("max", "columns", "auto", "rows", "log"):
        datamodule, model = TableDataModule(data / "tables/wholesale_customers.csv"), NBMF(8, scaling=name)
        silent_trainer(max_epochs=2 if quick else 20).fit(model, datamodule)
        (samples,) = datamodule.splits["train"][:]
        codes, true = model(samples)["codes"], samples[:, -6:]
        errors = model.reconstruct(samples)[:, -6:] - true
        print(
            f"{name:<9}median customer's error {(errors.norm(dim=1) / true.norm(dim=1)).median():.2f}, "
            f"all {errors.norm() / true.norm():.2f}, smallest part {codes.sum(dim=0).min()} customers, "
            f"in no part {(codes.sum(dim=1) == 0).sum()}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    with quiet():
        scaling(options.data, options.quick)
