# Train the quantum distance classifier on 64 principal components of MNIST.
model:
  class_path: DistanceClassifier
  init_args:
    prototypes: 16
    components: 64
    optimizer: {class_path: torch.optim.Adam, init_args: {lr: 0.02}}
data:
  class_path: MNISTDataModule
  init_args: {batch_size: 256}
trainer:
  max_epochs: 8
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_mnist_classifier}}
  callbacks: [CircuitPictures]
