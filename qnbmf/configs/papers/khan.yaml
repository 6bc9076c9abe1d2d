# For `qnbmf compare`: Khan et al.'s circuits for k-means, with and without noise.
# Five circuits run on three data sets: exactly, with the randomness of shots, and with the noise of IBM's IBMQX2.
title: Quantum k-means by method, data set and backend
about: >-
  After Khan, Awan and Vall-Llosera (arXiv 1909.12183). Every line gets the same two principal components, 60 training
  samples, two k-means++ starts and six of Lloyd's steps. Shots and FakeDevice take 1,024 shots. FakeDevice is a
  simulator with the recorded noise of IBMQX2; nothing here runs on hardware.
seeds: [0, 1, 2]
vary:
  dataset:
    Random:
      data: {class_path: ClustersDataModule, init_args: {clusters: 2, train_size: 60, test_size: 90}}
      clusters: 2
    Iris:
      data: {class_path: IrisDataModule, init_args: {train_size: 60, val_size: 0, test_size: 90}}
      clusters: 3
    MNIST:  # With ten digits, the interference circuits would need six qubits.
      data: {class_path: MNISTDataModule, init_args: {classes: [0, 1, 2, 3], train_size: 60, test_size: 90}}
      clusters: 4
  backend: [Exact, Shots, FakeDevice]
data: $dataset.data
trainer: {max_epochs: 6}
model:
  class_path: QuantumKMeans
  init_args: {clusters: $dataset.clusters, components: 2, restarts: 2, steps: 1, backend: $backend}
models:
  Destructive interference: {model.method: destructive_interference}
  Negative rotations: {model.method: negative_rotations}
  Interference: {model.method: interference}
  Optimised interference: {model.method: optimised_interference}
  Swap test: {model.method: swap_test}
  scikit-learn:
    model:
      - {class_path: sklearn.decomposition.PCA, init_args: {n_components: 2}}
      - {class_path: sklearn.cluster.KMeans, init_args: {n_clusters: $dataset.clusters, n_init: 2, max_iter: 6}}
table: [test/matched_accuracy, test/ari, test/qubits, test/depth, test/two_qubit_gates]
figures:
  accuracy: {x: backend, y: [test/matched_accuracy], deviation: true}
