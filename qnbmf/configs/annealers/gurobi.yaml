# Classify digits with Gurobi, which proves each code optimal. Needs the gurobi extra.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 16
    label_weight: 3
    annealer:
      class_path: GurobiSolver
      init_args: {time_limit: 10}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: gurobi}}
