# lightning.pytorch==2.6.6
seed_everything: 0
trainer:
  max_epochs: null
  max_steps: -1
  max_time: null
  accelerator: cpu
  devices: 1
  callbacks: null
  enable_checkpointing: true
  enable_progress_bar: true
  enable_model_summary: false
  strategy: auto
  num_nodes: 1
  precision: null
  logger: null
  fast_dev_run: false
  min_epochs: null
  min_steps: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: null
  log_every_n_steps: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: qnbmf.models.GroupNBMF
  init_args:
    rank: 8
    kind: counts
    n_init: 8
    tolerance: 0.0001
    annealer: null
    optimizer:
      class_path: qnbmf.optim.CoordinateDescent
      init_args:
        upper: null
    seed: null
data:
  class_path: qnbmf.datamodules.DigitsDataModule
  init_args:
    train_size: 40
    val_size: 0
    test_size: null
    batch_size: null
    seed: null
    num_workers: 0
    augment: 0
    transform: null
    train_transform: null
    folds: null
    fold: 0
ckpt_path: null
format: 1
