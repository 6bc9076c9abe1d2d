"""Tables on the terminal."""

from tqdm.utils import disp_len


def print_table(rows: list[list[str]]) -> None:
    """Print `rows` in columns. Some scripts take two places for a character."""
    widths = [max(map(disp_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell + " " * (width - disp_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def print_results(results: dict[str, str]) -> None:
    """Print each of a stage's `results` after its name."""
    for name, value in results.items():
        print(f"{name:<34} {value}")
