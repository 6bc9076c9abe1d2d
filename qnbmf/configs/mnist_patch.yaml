# Classify MNIST from 300 images with PatchNBMF, our most accurate model for small images.
# `augment` adds 11 slightly distorted copies of each image.
model:
  class_path: PatchNBMF
data:
  class_path: MNISTDataModule
  init_args: {train_size: 300, val_size: 500, test_size: 2000, augment: 11}
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5  # Each validation fits the classifier, which takes most of the time.
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_patch}}
  callbacks: [PartPictures]
