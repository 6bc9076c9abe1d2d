# Written by qnbmf 0.2.0. To train again: qnbmf fit --config config.yaml
format: 1
model:
  class_path: qnbmf.models.groups.GroupNBMF
  init_args:
    rank: 3
    kind: counts
    seed: 0
data:
  class_path: TableDataModule
  init_args:
    path: counts.csv
    allow_negative: true
    seed: 0
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 30
