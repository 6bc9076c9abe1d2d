# Classify digits with a D-Wave quantum annealer. Paid: needs DWAVE_API_TOKEN.
# Each QUBO is annealed `reads` times. `budget` is the most device time that the run may buy, in seconds.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 32
    label_weight: 3
    annealer:
      class_path: DWaveAnnealer
      init_args: {reads: 50, budget: 10}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: dwave}}
