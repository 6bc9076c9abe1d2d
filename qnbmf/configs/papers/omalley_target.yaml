# For `qnbmf compare`: O'Malley et al.'s time for classical solvers to match an annealer.
extends: papers/omalley
title: "O'Malley et al.: cumulative time to target"
about: >-
  After arXiv 1704.01605. Each rival runs until it matches the energy that the annealer reached, on every QUBO of a
  fit. As bundled, the annealer is classical simulated annealing with 20 sweeps a read, and no quantum device.
seeds: [0]
vary: {reads: [10, 100, 1000, 10000]}
data: {class_path: NumpyDataModule, init_args: {path: cbcl_faces.npz, train_size: 100}}
trainer:
  max_epochs: 2
  callbacks: [{class_path: qnbmf.callbacks.racing.TimeToTarget, init_args: {limit: 0.25}}]
models:
  NBMF: false
  NBMF from random parts: false
  NMF: false
  Simulated annealing:
    model.annealer:
      class_path: DimodAnnealer
      init_args: {sampler: dwave.samplers.SimulatedAnnealingSampler, reads: $reads, parameters: {num_sweeps: 20}}
  # To add a paid QPU, uncomment this line:
  # D-Wave: {model.annealer: DWaveAnnealer, model.annealer.reads: $reads, model.annealer.anneal_microseconds: 20}
table:
  - total/solver_seconds
  - total/annealer/anneal_seconds
  - total/to_target/gurobi_seconds
  - total/to_target/tabu_seconds
  - total/to_target/default_seconds
  - train/to_target/gurobi_missed
  - train/to_target/tabu_missed
  - train/to_target/default_missed
figures:
  target:
    x: reads
    y:
      annealing: total/solver_seconds
      Gurobi: total/to_target/gurobi_seconds
      tabu search: total/to_target/tabu_seconds
      our default solver: total/to_target/default_seconds
    together: true
    label: wall time (s), summed over all QUBOs
    log: xy
