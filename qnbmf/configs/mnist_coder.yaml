# Train a network on MNIST whose classifier sees only the 16 bits of a BinaryCoder.
model:
  class_path: CodeClassifier
  init_args:
    rank: 16
    hidden: [512, 64]
    optimizer: {class_path: torch.optim.Adam, init_args: {lr: 0.002}}
data:
  class_path: MNISTDataModule
  init_args: {batch_size: 128}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_coder}}
