# A basis for each digit, from 300 MNIST images. The digit that rebuilds an image best wins.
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
