from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from torch.utils.data import DataLoader, TensorDataset

from qnbmf.datamodules import ArrayDataModule, IrisDataModule
from qnbmf.datamodules.clusters import ClustersDataModule
from qnbmf.errors import InputError
from qnbmf.metrics import cluster_scores
from qnbmf.models import Model, QuantumKMeans
from qnbmf.preprocessing.projection import Projection
from qnbmf.quantum import METHODS, Exact, FakeDevice, Shots
from qnbmf.training import silent_trainer


def fit(data, epochs=10, **settings):
    model = QuantumKMeans(**settings)
    silent_trainer(max_epochs=epochs).fit(model, data if hasattr(data, "setup") else ArrayDataModule(data))
    return model


@given(
    seed=st.integers(0, 10**6),
    features=st.integers(1, 9),
    clusters=st.integers(1, 7),
    offset=st.sampled_from([0, 1000]),
    stray=st.booleans(),
)
def test_the_labels_are_those_of_scikit_learn(seed, features, clusters, offset, stray):
    data = (np.random.default_rng(seed).normal(size=(300, features)) + offset).astype(np.float32)
    data[-3:] = 0 if not offset else data[-3:]
    init = data[:clusters].astype(np.float64)
    init[-1] += 500 * stray  # Such a centre starts empty.
    theirs = KMeans(clusters, init=init, tol=0, algorithm="lloyd").fit(data.astype(np.float64))
    model = fit(ArrayDataModule(data, batch_size=128), init=init)
    outputs = model(torch.from_numpy(data))
    assert model.converged
    assert outputs["clusters"].tolist() == theirs.labels_.tolist()
    np.testing.assert_allclose(model.centres, theirs.cluster_centers_, atol=1e-8)
    np.testing.assert_allclose(outputs["distances"], theirs.transform(data.astype(np.float64)), atol=1e-4)
    assert model.trainer.callback_metrics["train/inertia"] == pytest.approx(theirs.inertia_, rel=1e-5)


@pytest.mark.parametrize("backend", [Exact(), Shots()], ids=repr)
@pytest.mark.parametrize("centred", [True, False])
def test_samples_of_one_direction_are_told_apart(backend, centred):
    data = torch.tensor([[1.0] * 3, [10] * 3, [0] * 3]).repeat(4, 1)
    clusters = fit(data, clusters=2, backend=backend, centred=centred)(data[:3])["clusters"].tolist()
    assert clusters[0] == clusters[2] != clusters[1]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_clouds_in_three_directions_and_stops(method):
    labels = np.arange(90) % 3
    data = np.array([[5, 0], [3, 4], [-2, 4]])[labels] + np.random.default_rng(0).normal(0, 0.1, (90, 2))
    model = fit(ArrayDataModule(data, labels), 100, method=method, centred=False, backend=Shots(4096))
    assert model.trainer.callback_metrics["train/matched_accuracy"] == 1
    assert model.trainer.current_epoch < 20


@pytest.mark.parametrize("method", METHODS)
def test_every_method_separates_two_clouds_by_default(method):
    labels = np.arange(40) % 2
    data = np.array([[5, 0], [0, 5]])[labels] + np.random.default_rng(0).normal(0, 0.3, (40, 2))
    assert fit(ArrayDataModule(data, labels), method=method).trainer.callback_metrics["train/ari"] == 1


def test_restarts_keep_the_least_inertia():
    data = np.random.default_rng(0).normal(size=(200, 4))
    inertias = [float(fit(data, restarts=count).trainer.callback_metrics["train/inertia"]) for count in (1, 3, 12)]
    assert inertias[0] >= inertias[1] >= inertias[2] < inertias[0]


def test_the_start_finds_small_far_clusters():
    data = np.random.default_rng(0).normal(size=(2000, 2))
    data[:4] += 1000 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    assert len(set(fit(data, clusters=5, restarts=1, steps=1, epochs=1)(data[:5])["clusters"].tolist())) == 5


@pytest.mark.parametrize("data", [np.zeros((5, 3)), np.repeat([[0.1, 0.7], [0.3, 0.2]], 7, axis=0)])
def test_fewer_distinct_samples_than_clusters(data):
    model = fit(data, clusters=4)
    assert model.converged
    np.testing.assert_allclose(model.centres[model(data)["clusters"]], data, atol=1e-6)


def test_test_metrics_agree_with_scikit_learn():
    data = IrisDataModule(batch_size=7)
    model = fit(data, scaling="max")
    (metrics,) = silent_trainer().test(model, data, verbose=False)
    samples, labels = data.splits["test"][:]
    clusters = model(samples)["clusters"]
    assert metrics["test/ari"] == pytest.approx(adjusted_rand_score(labels, clusters))
    assert metrics["test/inertia"] == pytest.approx(float((samples - model.centres[clusters]).square().sum()), 1e-5)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_agreement_matches_brute_force(pairs):
    clusters, labels = torch.tensor(pairs).T
    found = cluster_scores(labels, clusters)
    best = max(float((torch.tensor(names)[clusters] == labels).double().mean()) for names in permutations(range(4)))
    assert found == pytest.approx({"matched_accuracy": best, "ari": adjusted_rand_score(labels, clusters)})


def test_the_projection_is_scikit_learns_pca():
    rows = torch.randn(100, 6, generator=torch.Generator().manual_seed(0)).double() * torch.arange(1, 7) + 3
    projection, theirs = Projection(6, 2, centred=True), PCA(2).fit(rows[:80])
    projection.fit(list(rows[:80].split(32)))
    np.testing.assert_allclose(projection(rows), theirs.transform(rows), atol=1e-9)
    np.testing.assert_allclose(projection.inverse(projection(rows)), theirs.inverse_transform(theirs.transform(rows)))


@pytest.mark.parametrize("backend", [Exact(), Shots(32)], ids=repr)
def test_a_resumed_fit_equals_a_straight_one_and_the_checkpoint_predicts(backend):
    def run(epochs, path=None):
        model, trainer = QuantumKMeans(6, steps=2, components=3, backend=backend), silent_trainer(max_epochs=epochs)
        trainer.fit(model, ClustersDataModule(features=5, spread=4), ckpt_path=path)
        trainer.save_checkpoint(f"{epochs}.ckpt")
        return model

    run(1)
    resumed, straight, samples = run(4, "1.ckpt"), run(4), torch.randn(20, 5)
    assert torch.equal(resumed.runs, straight.runs)
    assert Model.load_from_checkpoint("4.ckpt").backend == Exact()
    loaded = Model.load_from_checkpoint("4.ckpt", backend=backend)
    assert torch.equal(loaded(samples)["distances"], straight(samples)["distances"])


def test_a_shuffling_loader_and_a_second_fit_on_new_data():
    model, data = QuantumKMeans(2), torch.tensor([[0.0], [1], [10], [11]])
    for shift in (0, 2):
        silent_trainer().fit(model, DataLoader(TensorDataset(data + shift), batch_size=3, shuffle=True))
        assert sorted(model.centres.flatten().tolist()) == pytest.approx([0.5 + shift, 10.5 + shift])


def test_a_fake_device_clusters_and_logs_its_circuit():
    pytest.importorskip("qiskit_ibm_runtime")
    model = fit(ClustersDataModule(20, clusters=2, spread=0.3), 2, restarts=1, backend=FakeDevice(256))
    metrics = model.trainer.callback_metrics
    assert [metrics[f"train/{name}"] for name in ("matched_accuracy", "qubits", "two_qubit_gates")] == [1, 2, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clusters": 9}, "5 training samples cannot fill 9 clusters"),
        ({"init": [[0, 1]]}, r"shape \(1, 3\), and has shape \(1, 2\)"),
        ({"init": "random"}, "init must be"),
        ({"components": 4}, "from 1 to the data's 3 features"),
        ({"method": "negative_rotations"}, "Use the method destructive_interference"),
        ({"method": "swap"}, "method must be one of"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        fit(np.eye(5, 3), **settings)


@pytest.mark.parametrize("sizes", [(10, 30, 20), (20, 20, 20)], ids=str)
def test_clusters_are_numbered_by_size_and_first_sample_whatever_the_seed_unit_or_last_bits(sizes):
    labels, rng = np.repeat(np.arange(3), sizes), np.random.default_rng(0)
    data = 10 * np.eye(3)[labels] + rng.random((60, 3))
    expected = np.argsort(np.argsort(-np.array(sizes), kind="stable"))[labels]
    for seed, unit in enumerate([1, 1, -3.7, 1e-3]):
        changed = unit * data * (1 + 1e-15 * rng.integers(-4, 5, data.shape))
        assert fit(changed, clusters=3, restarts=6, seed=seed)(changed)["clusters"].tolist() == expected.tolist()


def test_the_last_bits_do_not_choose_between_two_equally_good_clusterings():
    square, rng = np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], 5, axis=0) + 0.1, np.random.default_rng(0)
    found = set()
    for _ in range(5):
        changed = square * (1 + 1e-14 * rng.normal(size=square.shape))
        model = fit(changed, clusters=2, restarts=12)
        assert model.trainer.callback_metrics["train/inertia"] == pytest.approx(5)
        found.add(tuple(model(changed)["clusters"].tolist()))
    assert len(found) == 1
