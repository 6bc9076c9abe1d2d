# For `qnbmf benchmark`: time our solver and three classical ones, at ranks 8 to 64.
# All get the same QUBOs, from fits of the digits. Each value under `effort` is tried on 20 QUBOs (`tuning`), and the
# best is then measured on 100 others (`count`). Needs the dwave extra.
qubos:
  data: DigitsDataModule
  ranks: [8, 16, 32, 48, 64]
count: 100
tuning: 20
reads: 100
annealers:
  Our solver: AutoAnnealer
  Simulated annealing:
    class_path: DimodAnnealer
    init_args: {sampler: dwave.samplers.SimulatedAnnealingSampler}
    effort: {parameters.num_sweeps: [2, 8, 32, 128, 512, 2048]}
  Tabu search:
    class_path: DimodAnnealer
    init_args:
      sampler: dwave.samplers.TabuSampler
      # Each read is one search from a random code. It is limited in steps and not in time, so results repeat.
      parameters: {timeout: null, num_restarts: 0, lower_bound_z: 0}
    effort: {parameters.coefficient_z_first: [2, 8, 32, 128, 512]}
  Steepest descent:
    class_path: DimodAnnealer
    init_args: {sampler: dwave.samplers.SteepestDescentSolver}
  # With D-Wave's token in DWAVE_API_TOKEN, uncomment this line to add a paid QPU:
  # QPU: DWaveAnnealer
