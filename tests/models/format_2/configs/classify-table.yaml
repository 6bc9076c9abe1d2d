# Written by qnbmf 0.2.0. To train again: qnbmf fit --config config.yaml
format: 1
model:
  class_path: qnbmf.models.table.TableNBMF
  init_args:
    rank: 14
    seed: 0
data:
  class_path: TableDataModule
  init_args:
    path: labelled.csv
    label_column: kind
    allow_negative: true
    seed: 0
    test_size: 0.25
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
