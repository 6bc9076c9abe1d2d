# Rehearse a D-Wave run for free, on a classical mock of a small chip.
# The mock's timings are made up. `Audited` measures its answers against our own solver's, and `Polished` then improves
# them by flipping single bits.
model:
  class_path: NBMFClassifier
  init_args:
    rank: 16
    label_weight: 3
    annealer:
      class_path: Polished
      init_args:
        annealer:
          class_path: Audited
          init_args:
            annealer:
              class_path: DWaveAnnealer
              init_args:
                sampler:
                  class_path: dwave.system.testing.MockDWaveSampler
                  init_args: {topology_type: pegasus, topology_shape: [6]}
data:
  class_path: DigitsDataModule
  init_args: {train_size: 100, val_size: 30}
trainer:
  max_epochs: 3
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: dwave_mock}}
