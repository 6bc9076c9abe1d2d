# Find 48 strokes that add up to MNIST's digits, without using the labels.
# `sparsity` is the price of using a part, so each image takes only a few.
model:
  class_path: NBMF
  init_args: {rank: 48, sparsity: 1.2, search_epochs: 15}
data:
  class_path: MNISTDataModule
  init_args: {train_size: 10000}
trainer:
  max_epochs: 16
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_parts}}
  callbacks: [PartPictures, {class_path: ReconstructionPictures, init_args: {count: 2}}]
