# For `qnbmf benchmark`: our solver, simulated annealing, tabu search and steepest descent, from rank 8 to 64.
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
      # A read is one search from a random code, and its length is counted in steps, so that results repeat.
      parameters: {timeout: null, num_restarts: 0, lower_bound_z: 0}
    effort: {parameters.coefficient_z_first: [2, 8, 32, 128, 512]}
  Steepest descent:
    class_path: DimodAnnealer
    init_args: {sampler: dwave.samplers.SteepestDescentSolver}
  # With D-Wave's token in DWAVE_API_TOKEN, this line adds a QPU:
  # QPU: DWaveAnnealer
