# Classify MNIST from 300 images, with separate parts for each digit.
# An image is given the digit whose parts reconstruct it best.
model:
  class_path: ClasswiseNBMF
  init_args: {blur: 1}
data:
  class_path: MNISTDataModule
  init_args: {train_size: 300, val_size: 500, test_size: 2000}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_classwise}}
  callbacks: [PartPictures]
