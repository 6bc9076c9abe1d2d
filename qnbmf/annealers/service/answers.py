"""The answers to one batch, as they come in from the cache and from a service.

The cache holds each call whole, under the key of its order. A row's own key leads to that order, and to the row's
placement in it. It is written before the order is sent, so a later run finds the job even with other batches.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnbmf.annealers.bqm import best_read, has_terms
from qnbmf.annealers.service.keys import problem_keys
from qnbmf.qubo import Codes, QuboBatch, Solution
from qnbmf.spending import AnswerCache, Call, Reads, Recorder, Setup, fingerprint


@dataclass(frozen=True)
class Order:
    """One request, for some rows of a batch in one round.

    Attributes:
        key: Names it in the cache.
        batch: The QUBOs of those `rows`.
        placements: For each row, what is needed to find its reads in the answer, as plain data.
    """

    key: bytes
    batch: QuboBatch
    reads: int
    turn: int
    rows: Sequence[int]
    placements: Sequence[Any]


class Answers:
    """Holds a code and its figures for each row in each round. A row without terms needs none: any code is optimal.

    Args:
        batch: The problems, with the starting codes that the device is given.
        rounds: The reads of each call that one row takes part in.
        cache: Where answers are looked for and kept.
        spellings: Whatever else shapes an answer, as plain data: first as it is written now, and then as it once was.
        decode: Returns the reads that a call holds at one placement.

    Attributes:
        open_orders: Those that an earlier run began, and got no answer to.
    """

    def __init__(
        self,
        batch: QuboBatch,
        rounds: list[int],
        cache: AnswerCache,
        spellings: list[Any],
        decode: Callable[[Call, Any], Reads],
    ) -> None:
        self._batch, self._rounds, self._cache, self._decode = batch, rounds, cache, decode
        rows = [row for row in range(len(batch)) if has_terms(batch, row).any()]
        problems = [problem_keys(batch, rows, settings) for settings in spellings]
        self._problems = problems[0]
        self._keys = self._choose_keys(problems)
        self._answers: dict[tuple[int, int], tuple[Codes, dict[str, float]]] = {}
        self._cached: list[tuple[Call, dict[int, Reads]]] = []
        self._calls: list[Call] = []
        self._record: Callable[[list[tuple[Call, dict[int, Reads]]], bool], None] = lambda calls, cached: None
        self.open_orders: list[Order] = []
        self._look_up()
        self._cached_rows = len(self._problems) - len({row for turn, row in self._keys.keys() - self._answers.keys()})

    def missing(self, turn: int) -> list[int]:
        """Return the rows that lack their answer of one round."""
        return [row for row in self._problems if (turn, row) not in self._answers]

    def order(self, turn: int, rows: Sequence[int], place: Callable[[list[bytes]], list[Any]]) -> Order:
        """Return the order for `rows`, which `place` places by their keys."""
        keys = [self._keys[turn, row] for row in rows]
        return self._order(fingerprint("order", *keys), turn, rows, place(keys))

    def record_with(self, recorder: Recorder, setup: Setup) -> None:
        """Record the problems and the calls from the cache now, and each further call as it is kept."""
        ids = recorder.add_problems(setup, self._batch, self._problems)

        def record(calls: list[tuple[Call, dict[int, Reads]]], cached: bool) -> None:
            recorder.add_calls(
                setup, [(call, {ids[row]: reads[row] for row in reads}) for call, reads in calls], cached
            )

        self._record = record
        if self._cached:
            record(self._cached, True)

    def begin(self, order: Order) -> None:
        """Note that `order` is about to be sent."""
        leads = (json.dumps([order.key.hex(), placement]).encode() for placement in order.placements)
        self._cache.put({self._keys[order.turn, row]: lead for row, lead in zip(order.rows, leads, strict=True)})

    def keep(self, order: Order, call: Call) -> None:
        """Take the answer to `order`, and write it to the cache and the record. Threads may call at once."""
        self._cache.put({order.key: call.to_bytes()})
        self._calls.append(call)
        self._record([(call, self._take(order, call))], False)

    def solution(self) -> Solution:
        """Return the best answer of each row over the rounds. All must be in."""
        batch, figures = self._batch, defaultdict(list)
        codes = np.zeros((len(self._rounds), len(batch), batch.rank), np.uint8)
        for position in self._keys:
            codes[position], named = self._answers[position]
            for name, value in named.items():
                figures[name].append(value)
        best = np.argmin([batch.energies(turn) for turn in codes], axis=0)
        totals = {
            "calls": sum(call.jobs for call in self._calls),
            "cached": self._cached_rows,
            "access_seconds": sum(call.access_seconds for call in self._calls),
            "anneal_seconds": sum(call.anneal_seconds for call in self._calls),
        }
        means = {name: float(np.mean(values)) for name, values in figures.items()}
        return Solution.of(batch, codes[best, np.arange(len(batch))], totals=totals, means=means)

    def _order(self, key: bytes, turn: int, rows: Sequence[int], placements: Sequence[Any]) -> Order:
        return Order(key, self._batch[np.array(rows)], self._rounds[turn], turn, rows, placements)

    def _choose_keys(self, spellings: list[dict[int, tuple[bytes, int]]]) -> dict[tuple[int, int], bytes]:
        """Return the key of each round and row: of its spellings the first that the cache knows, or else the first."""
        choices = {
            (turn, row): [fingerprint(*problems[row], turn, reads) for problems in spellings]
            for row in self._problems
            for turn, reads in enumerate(self._rounds)
        }
        keys = [key for spelled in choices.values() for key in spelled]
        found = zip(keys, self._cache.get(keys), self._cache.get_format_1(keys), strict=True)
        known = {key for key, lead, answer in found if lead or answer}
        return {
            position: next((key for key in spelled if key in known), spelled[0])
            for position, spelled in choices.items()
        }

    def _look_up(self) -> None:
        placed: defaultdict[tuple[bytes, int], dict[int, Any]] = defaultdict(dict)
        for (turn, row), lead in zip(self._keys, self._cache.get(list(self._keys.values())), strict=True):
            if lead:
                key, placement = json.loads(lead)
                placed[bytes.fromhex(key), turn][row] = placement
        stored = self._cache.get([key for key, _ in placed]) if placed else []
        for ((key, turn), placements), data in zip(placed.items(), stored, strict=True):
            order = self._order(key, turn, list(placements), list(placements.values()))
            if data:
                call = Call.from_bytes(data)
                self._cached.append((call, self._take(order, call)))
            else:
                self.open_orders.append(order)
        rest = [position for position in self._keys if position not in self._answers]
        for position, answer in zip(
            rest, self._cache.get_format_1([self._keys[position] for position in rest]), strict=True
        ):
            if answer:  # The best code and the figures, without reads.
                self._answers[position] = json.loads(answer)

    def _take(self, order: Order, call: Call) -> dict[int, Reads]:
        found = {
            row: self._decode(call, placement) for row, placement in zip(order.rows, order.placements, strict=True)
        }
        for row, reads in found.items():
            figures = {}
            if reads.chain_breaks is not None:
                figures["chain_breaks"] = float(np.average(reads.chain_breaks, weights=reads.occurrences))
            self._answers[order.turn, row] = best_read(self._batch, row, reads.codes), figures
        return found
