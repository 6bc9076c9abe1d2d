# Cluster Iris by quantum k-means, with the noise of IBM's IBMQX2. Needs the qiskit extra.
model:
  class_path: QuantumKMeans
  init_args:
    components: 2
    restarts: 1
    backend: {class_path: FakeDevice, init_args: {device: FakeYorktownV2, shots: 1024}}
data:
  class_path: IrisDataModule
  init_args: {val_size: 0}
trainer:
  max_epochs: 5
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_yorktown}}
  callbacks: [ClusterPictures, CircuitPictures]
