# Train Asaoka and Kudo's classifier on scikit-learn's 8×8 digits. Needs no download.
# `rank` is the number of parts. `label_weight` says how much the label counts beside the pixels.
model:
  class_path: NBMFClassifier
  init_args: {rank: 32, label_weight: 3}
data:
  class_path: DigitsDataModule
trainer:
  max_epochs: 15
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: digits}}
  callbacks: [PartPictures, ReconstructionPictures, UsagePictures]
