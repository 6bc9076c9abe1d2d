# Written by qnbmf 0.2.0. To train again: qnbmf fit --config config.yaml
format: 1
model:
  class_path: qnbmf.models.nbmf.NBMF
  init_args:
    rank: 3
    seed: 0
    scaling: auto
    subset_steps: 48
    optimizer: qnbmf.optim.CoordinateDescent
    steps: 10
data:
  class_path: TableDataModule
  init_args:
    path: counts.csv
    allow_negative: true
    seed: 0
trainer:
  max_epochs: 2
  check_val_every_n_epoch: 2
