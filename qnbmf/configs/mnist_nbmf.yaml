# Train Asaoka and Kudo's classifier on 300 MNIST images, with the paper's constants.
# The settings from `start` on give the paper's plain alternation, without qnbmf's improvements.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 40
    label_weight: 9
    alpha: 1.0e-4
    optimizer: {class_path: qnbmf.optim.ClampedRMSprop, init_args: {lr: 0.01, beta: 0.99, eps: 1.0e-7, upper: 1}}
    start: random
    steps: 10
    final_rate: 1
    keep_better: false
    reseed: false
data:
  class_path: MNISTDataModule
  init_args: {train_size: 300, val_size: 500, test_size: 500}
trainer:
  max_epochs: 10
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: mnist_nbmf}}
  callbacks: [PartPictures, ReconstructionPictures, UsagePictures]
