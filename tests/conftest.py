import functools
import gc
import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from lightning import seed_everything
from lightning.fabric.utilities import registry

from qnbmf.spending import forget_spending
from qnbmf.training import quiet

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Tests change the working folder, so a relative path would stop meaning the same.
if os.environ.get("QNBMF_DATA"):
    os.environ["QNBMF_DATA"] = str(Path(os.environ["QNBMF_DATA"]).resolve())

# Each of the tests' thousands of Trainers would otherwise read the metadata of every installed package.
registry.entry_points = functools.cache(registry.entry_points)


def pytest_collection_finish():
    """Spare the garbage collector the millions of objects that the imports made, which would take much of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    """Run each test quietly and seeded, in its own folder, with its own cache and nothing left by another test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    seed_everything(0, verbose=False)
    del os.environ["PL_GLOBAL_SEED"]
    forget_spending()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Lightning leaves it ignored after an interrupt.
    threads = torch.get_num_threads()
    with quiet():
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    if not os.environ.get("QNBMF_DATA"):
        pytest.skip("QNBMF_DATA does not name a folder of real data")
    return Path(os.environ["QNBMF_DATA"])


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch, tmp_path_factory):
    """Hide the developer's own accounts, and retry without pauses."""
    (empty := tmp_path_factory.getbasetemp() / "dwave.conf").touch()
    monkeypatch.setenv("DWAVE_CONFIG_FILE", str(empty))
    monkeypatch.setenv("DWAVE_API_ENDPOINT", "http://127.0.0.1:0/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("DWAVE_API_TOKEN", "DWAVE_API_SOLVER", "DWAVE_PROFILE", "AMPLIFY_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("qnbmf.spending.failures.FIRST_PAUSE", 0)


@pytest.fixture
def leap(no_real_service, monkeypatch):
    """A loopback server for D-Wave's client, which is also where a client without settings goes."""
    from tests.annealers.loopback import TOKEN, Leap

    server = Leap()
    monkeypatch.setenv("DWAVE_API_ENDPOINT", server.url)
    monkeypatch.setenv("DWAVE_API_TOKEN", TOKEN)
    yield server
    server.close()
