# Train a network with one hidden layer on 300 MNIST images, as a baseline for mnist_nbmf.
model:
  class_path: FCNN
  init_args: {hidden: [40], dropout: 0.2}
data:
  class_path: MNISTDataModule
  init_args: {train_size: 300, val_size: 500, test_size: 500}
trainer:
  max_epochs: 100
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_fcnn}}
