# Cluster 32 principal components of MNIST by quantum k-means, without noise.
model:
  class_path: QuantumKMeans
  init_args: {components: 32}
data:
  class_path: MNISTDataModule
trainer:
  max_epochs: 10
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_mnist}}
  callbacks: [ClusterPictures, CircuitPictures]
