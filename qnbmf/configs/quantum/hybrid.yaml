# Train the quantum distance classifier on the codes that the digits config learns.
# First run: qnbmf fit --config digits
model:
  class_path: DistanceClassifier
  init_args:
    encoder: runs/digits/version_0/checkpoints/last.ckpt
data:
  class_path: DigitsDataModule
trainer:
  max_epochs: 15
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_hybrid}}
  callbacks: [CircuitPictures]
