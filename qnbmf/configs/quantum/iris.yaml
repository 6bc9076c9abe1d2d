# Cluster the Iris flowers by quantum k-means, without noise. Needs no download.
model:
  class_path: QuantumKMeans
  init_args: {steps: 1}
data:
  class_path: IrisDataModule
  init_args: {val_size: 0}
trainer:
  max_epochs: 30
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_iris}}
  callbacks: [ClusterPictures, CircuitPictures]
