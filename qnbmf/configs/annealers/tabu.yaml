# Classify digits with D-Wave's tabu search. Needs the dwave extra.
# Any other dimod sampler can be named in the same way.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 32
    label_weight: 3
    annealer:
      class_path: DimodAnnealer
      init_args: {sampler: dwave.samplers.TabuSampler, reads: 1, parameters: {timeout: 5}}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: tabu}}
