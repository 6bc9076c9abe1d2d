# Quantum k-means on 32 principal components of MNIST, with exact probabilities.
model:
  class_path: QuantumKMeans
  init_args: {components: 32}
data:
  class_path: MNISTDataModule
trainer:
  max_epochs: 10
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_mnist}}
  callbacks: [ClusterPictures, CircuitPictures]
