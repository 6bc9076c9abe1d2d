# Classify digits with D-Wave's hybrid solver. Paid: needs DWAVE_API_TOKEN.
# Each QUBO costs 3 seconds, so the data is kept small.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 32
    label_weight: 3
    annealer:
      class_path: DimodAnnealer
      init_args: {sampler: dwave.system.LeapHybridSampler, budget: 300}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 20, val_size: 10}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: leap_hybrid}}
