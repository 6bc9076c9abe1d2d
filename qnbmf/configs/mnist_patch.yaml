# PatchNBMF on 300 MNIST images, each with 11 distorted copies: our most accurate image classifier.
model:
  class_path: PatchNBMF
data:
  class_path: MNISTDataModule
  init_args: {train_size: 300, val_size: 500, test_size: 2000, augment: 11}
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5  # Each validation fits the read-out, which is most of the work.
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_patch}}
  callbacks: [PartPictures]
