# For `qnbmf compare`: Golden and O'Malley's forward and reverse annealing, on a mock.
extends: papers/omalley
title: Forward against reverse annealing
about: >-
  After Golden and O'Malley (PLOS ONE 0244026), on 100 faces. D-Wave's mock ignores reverse annealing, so its lines only
  rehearse the calls. The two descents are classical: they show what a start from the previous code is worth.
vary:
  qpu:  # For the QPU of your account, write instead: {device: {sampler: null, budget: 10}}
    mock:
      sampler:
        class_path: dwave.system.testing.MockDWaveSampler
        init_args: {topology_type: pegasus, topology_shape: [8], parameter_warnings: false}
      budget: 1000
data: {class_path: NumpyDataModule, init_args: {path: cbcl_faces.npz, train_size: 100}}
models:
  NBMF: false
  NBMF from random parts: false
  NMF: false
  Our default solver: {}
  Forward: &forward
    model.annealer: {class_path: DWaveAnnealer, init_args: {sampler: $qpu.sampler, budget: $qpu.budget, reads: 10}}
  Reverse: {<<: *forward, model.annealer.reverse: previous}
  Forward, keeping the better code: {<<: *forward, model.keep_better: true}
  Descent from a random code:
    model.annealer: {class_path: DimodAnnealer, init_args: {sampler: dwave.samplers.SteepestDescentSampler, reads: 1}}
  Descent from the previous code: {model.annealer: GreedyAnnealer}
table: [train/relative_error, train/zeros]
figures:
  reverse: {x: epoch, y: train/relative_error, deviation: true}
