"""How often rows of a table are flagged as unusual: ordinary ones, and those in which one column changed its unit.

python benchmarks/unusual.py DATA [--quick]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import train_test_split

from qnbmf.estimators import BinaryFactorizer, PartsClassifier

# Each table's label, and the columns that are neither that nor a feature.
TABLES = {
    "telco": ("Churn", ["customerID"]),
    "wisc_bc_data": ("diagnosis", ["id"]),
    "credit": ("default", []),
    "whitewines": ("quality", []),
    "wholesale_customers": ("Channel", ["Region"]),
    "letterdata": ("letter", []),
}
MOST_ROWS, CHANGED_ROWS, CHANGED_COLUMNS = 3000, 100, 8


def flagged(is_unusual, new: pd.DataFrame, amounts: list[str]) -> list[float]:
    """Return the fraction of flagged rows: as they are, and with each column in turn multiplied and divided by 100."""
    fractions = [is_unusual(new).mean()]
    for factor in (100, 0.01):
        changed = [
            new[new[column] > 0][:CHANGED_ROWS].assign(**{column: lambda rows, column=column: rows[column] * factor})  # noqa: B023
            for column in amounts
        ]
        fractions.append(is_unusual(pd.concat(changed, ignore_index=True)).mean())
    return fractions


def one_split(table: pd.DataFrame, labels: pd.Series, seed: int) -> dict[str, list[float]]:
    old, new, old_labels, _ = train_test_split(
        table, labels, train_size=min(2000, len(table) * 2 // 3), random_state=seed
    )
    old, new = old.reset_index(drop=True), new[: MOST_ROWS - len(old)].reset_index(drop=True)
    amounts = [column for column in old.select_dtypes("number") if old[column].nunique() > 12][:CHANGED_COLUMNS]
    columns = pd.get_dummies(old).columns

    def numbers(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.get_dummies(rows).reindex(columns=columns, fill_value=0).fillna(0)

    classifier = PartsClassifier(random_state=seed).fit(old, old_labels)
    factorizer = BinaryFactorizer(random_state=seed).fit(old)
    forest = IsolationForest(contamination=0.02, random_state=seed).fit(numbers(old))
    tests = {
        "`PartsClassifier`": lambda rows: classifier.score_samples(rows) < -1,
        "`BinaryFactorizer`": lambda rows: factorizer.score_samples(rows) < -1,
        "`IsolationForest`": lambda rows: forest.predict(numbers(rows)) < 0,
    }
    return {name: flagged(test, new, amounts) for name, test in tests.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true", help="one split of one table")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Table | Model | Ordinary | × 100 | ÷ 100 |\n|---|---|---|---|---|")
    for name in ["wisc_bc_data"] if options.quick else TABLES:
        label, others = TABLES[name]
        table = pd.read_csv(options.data / f"tables/{name}.csv", na_values=" ").drop(columns=others)
        seeds = range(200, 201 if options.quick else 205)
        splits = [one_split(table.drop(columns=label), table[label], seed) for seed in seeds]
        for model in splits[0]:
            means = np.mean([split[model] for split in splits], axis=0)
            print(f"| {name} | {model} | {means[0]:.1%} | {means[1]:.0%} | {means[2]:.0%} |", flush=True)


if __name__ == "__main__":
    main()
