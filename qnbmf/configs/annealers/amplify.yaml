# Classify digits with Fixstars Amplify AE. Paid: needs AMPLIFY_TOKEN.
# `budget` is the most device time that the run may buy, in seconds.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 32
    label_weight: 3
    annealer:
      class_path: AmplifyAnnealer
      init_args: {time_limit_ms: 500, budget: 300}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: amplify}}
