# Classify digits by reverse annealing on D-Wave. Paid: needs DWAVE_API_TOKEN.
# Each anneal starts from a good guess: the best code with values between 0 and 1, rounded.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 32
    label_weight: 3
    annealer:
      class_path: DWaveAnnealer
      init_args: {reads: 50, reverse: relaxation, budget: 10}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: dwave_reverse}}
