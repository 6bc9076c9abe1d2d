import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.errors import InputError, QnbmfError
from qnbmf.spending import (
    AnswerCache,
    BudgetExceeded,
    Cost,
    Failure,
    Meter,
    Recorder,
    ServiceError,
    failures,
    fingerprint,
    forget_spending,
    refuse_tokens,
    retrying,
)


def buy(meter, seconds, reported=None):
    try:
        with meter.call(Cost(1, 1, seconds)) as charge:
            charge.seconds = reported or charge.seconds
    except BudgetExceeded:
        return 0
    return charge.seconds


@given(st.lists(st.integers(1, 9)), st.integers(0, 40), st.integers(1, 3))
def test_threads_and_processes_together_stay_within_the_budget(calls, budget, processes):
    forget_spending()
    meter = Meter("a service", "jobs", budget, processes=processes)
    with ThreadPoolExecutor(4) as pool:
        bought = list(pool.map(lambda seconds: buy(meter, seconds), calls))
    assert sum(bought) == meter.spent <= budget / processes
    assert all(meter.spent + call > budget / processes for call, got in zip(calls, bought, strict=True) if not got)


def test_calls_of_unknown_length_reserve_the_longest_so_far():
    meter = Meter("a service", "jobs", 10)
    assert [buy(meter, math.nan, reported=4) for _ in range(3)] == [4, 4, 0]
    assert buy(Meter("another service", "jobs", 10), 10) == 10
    assert buy(Meter("a third", "jobs", 0), math.nan, reported=1) == 0


def test_a_failed_call_stays_charged():
    meter = Meter("a service", "jobs", 10)
    with pytest.raises(ConnectionError), meter.call(Cost(1, 1, 3)):
        raise ConnectionError
    assert meter.spent == 3


def test_retries_wait_ever_longer_and_end_without_the_token(monkeypatch):
    monkeypatch.setattr("qnbmf.spending.failures.FIRST_PAUSE", 1)

    def request():
        raise OSError("refused first-secret and second-secret")

    monkeypatch.setenv("DWAVE_API_TOKEN", "first-secret")
    monkeypatch.setattr(failures.time, "sleep", (pauses := []).append)
    with pytest.raises(ServiceError) as failure:
        retrying(request, lambda error: Failure("Busy.", transient=True), 3, ["second-secret", None, ""])
    assert str(failure.value) == "Busy. (tried 4 times; OSError: refused [token] and [token])"
    assert failure.value.__context__ is None
    assert pauses == [1, 2, 4]


def test_a_token_anywhere_in_the_settings_is_refused():
    refuse_tokens({"model": [{"token": None, "name": "token"}]})
    with pytest.raises(InputError, match="DWAVE_API_TOKEN") as refusal:
        refuse_tokens({"models": [{"sampler": {"dict_kwargs": {"token": "a-secret"}}}]})
    assert "a-secret" not in str(refusal.value)


def test_keys_tell_apart_what_differs():
    ones = np.ones(4)
    parts = [(ones,), (ones.reshape(2, 2),), (ones + 1e-15,), (ones, None), (b"a", b"b"), (b"ab", b""), ({"a": 1},)]
    assert len({fingerprint(*one) for one in parts}) == len(parts)
    assert fingerprint({"a": 1, "b": 2}, ones) == fingerprint({"b": 2, "a": 1}, ones.copy())


def test_the_cache_outlives_its_object_and_takes_several_writers():
    keys = [fingerprint(number) for number in range(20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: AnswerCache("answers").put({key: key[:4]}), keys[1:]))
    assert AnswerCache("answers").get(keys) == [None] + [key[:4] for key in keys[1:]]
    assert sqlite3.connect(AnswerCache("answers").path).execute("PRAGMA user_version").fetchone() == (2,)


@pytest.mark.parametrize("folder", ["share", "50% #1 &c", "file:answers"])
def test_the_cache_and_the_record_open_where_the_uri_of_a_path_names_a_host(monkeypatch, folder):
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file://server{path}")  # As on a Windows share.
    AnswerCache(folder).put({b"key": b"answer"})
    assert AnswerCache(folder).get([b"key"]) == [b"answer"]
    (recorder := Recorder(Path(folder, "calls.sqlite"))).check()
    assert not recorder.holds("a call")
    assert sorted(path.name for path in Path(folder).iterdir()) == ["answers-v2.sqlite", "calls.sqlite"]


def test_reading_a_missing_record_creates_no_file():
    with pytest.raises(QnbmfError, match=r"missing\.sqlite.*Check the path"):
        Recorder().continue_from(Path("missing.sqlite"), 0)
    assert not list(Path().iterdir())


def test_a_damaged_cache_is_named_and_left_alone(tmp_path):
    cache = AnswerCache(tmp_path)
    cache.path.write_text("not a database" * 100)
    with pytest.raises(QnbmfError, match=r"answers-v2\.sqlite.*Move it away"):
        cache.get([])
    assert cache.path.read_text() == "not a database" * 100
