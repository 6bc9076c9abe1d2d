# Train an NMF classifier on 300 MNIST images, as a baseline for mnist_nbmf.
model:
  class_path: NMFClassifier
  init_args: {rank: 40, label_weight: 9, updates: multiplicative}
data:
  class_path: MNISTDataModule
  init_args: {train_size: 300, val_size: 500, test_size: 500}
trainer:
  max_epochs: 10
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_nmf}}
  callbacks: [PartPictures, UsagePictures]
