"""The CPU time and memory of reading tables, on one thread and beside pandas.

python benchmarks/reading.py [speed] [memory] [--quick]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from qnbmf.datamodules import TableDataModule


def tables(rows: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield tables of 50 columns of numbers."""
    rng = np.random.default_rng(0)
    prices = pd.DataFrame(rng.lognormal(5, 2, (rows, 50)).round(2)).add_prefix("c")
    yield "prices", prices
    yield "counts", pd.DataFrame(rng.poisson(3, (rows, 50))).add_prefix("c")
    yield "17 digits", pd.DataFrame(rng.random((rows, 50))).add_prefix("c")
    gaps = prices.mask(rng.random(prices.shape) < 0.05)
    yield "IDs, label, gaps", gaps.assign(id=[f"S{row}" for row in range(rows)], label=rng.choice(["a", "b"], rows))


def with_empty_row(path: Path) -> bytes:
    """Return a file with an empty row in its middle."""
    content = path.read_bytes()
    middle = content.index(b"\n", len(content) // 2)
    return content[:middle] + b"\n" + content[middle:]


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the least CPU time of `work`."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def speed(folder: Path, quick: bool) -> None:
    """Time `TableDataModule.setup`, with all its checks, and pandas' reader."""

    def compare(label: str, path: Path, peer: Callable[[Path], object]) -> None:
        ours, theirs = seconds(lambda: TableDataModule(path).setup()), seconds(lambda: peer(path))
        print(f"{label:<28}{ours:6.2f} s, pandas {theirs:5.2f} s: {ours / max(theirs, 1e-3):4.1f} times", flush=True)

    for name, frame in tables(1000 if quick else 100_000):
        csv.write_csv(pa.table(frame), path := folder / "table.csv", csv.WriteOptions(quoting_style="none"))
        compare(f"CSV, {name}", path, pd.read_csv)
        if name == "prices":
            path.write_bytes(with_empty_row(path))
            compare("CSV, prices, an empty row", path, pd.read_csv)
            frame.to_parquet(path := folder / "table.parquet")
            compare("Parquet, prices", path, pd.read_parquet)


def memory(folder: Path, quick: bool) -> None:
    """Read large files. Each step has a process of its own, so that its peak is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=None if quick else 1) as pool:
        for line in pool.map(peak, pool.submit(write_large, folder, 200 if quick else 200_000).result()):
            print(line, flush=True)


def write_large(folder: Path, rows: int) -> list[Path]:
    """Write a clean wide table, the same with an empty row, and a long table with 50 entries for each sample."""
    rng, paths = np.random.default_rng(0), [folder / name for name in ("clean.csv", "untidy.csv", "long.csv")]
    csv.write_csv(pa.table({f"c{column}": rng.random(rows * 9 // 8) for column in range(50)}), paths[0])
    paths[1].write_bytes(with_empty_row(paths[0]))
    columns = np.concatenate([rng.choice(36_000, 50, replace=False) for _ in range(rows)])
    long = {"row": np.arange(rows).repeat(50), "column": columns, "value": rng.integers(1, 9, len(columns))}
    csv.write_csv(pa.table(long), paths[2])
    return paths


def peak(path: Path) -> str:
    """Read `path`, and describe the cost."""
    datamodule = TableDataModule(path)
    taken = seconds(datamodule.setup, repeats=1)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    shape, megabytes = datamodule.splits["train"].data.shape, path.stat().st_size / 1e6
    return f"{path.name:<14}{megabytes:4.0f} MB, {shape}: {taken:.1f} s, peak of the process {gigabytes:.2f} GB"


def main() -> None:
    jobs = {"speed": speed, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(jobs), help="by default, all")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as folder:
        for job in options.jobs:
            jobs[job](Path(folder), options.quick)


if __name__ == "__main__":
    main()
