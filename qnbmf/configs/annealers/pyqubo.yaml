# Classify digits with simulated annealing through PyQUBO. Needs the dwave extra.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 32
    label_weight: 3
    annealer:
      class_path: PyQUBOAnnealer
      init_args: {reads: 50}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: pyqubo}}
