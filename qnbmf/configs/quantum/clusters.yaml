# Find three random clusters by quantum k-means, with 1,024 shots. Needs no download.
model:
  class_path: QuantumKMeans
  init_args:
    backend: {class_path: Shots, init_args: {shots: 1024}}
data:
  class_path: ClustersDataModule
trainer:
  max_epochs: 30
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_clusters}}
  callbacks: [ClusterPictures, CircuitPictures]
