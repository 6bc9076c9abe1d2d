# For `qnbmf compare`: Asaoka and Kudo's wall time and annealing time, by solver.
# To add a real device, pass --annealer DWaveAnnealer.
extends: papers/asaoka
title: "Asaoka and Kudo: wall time and annealing time"
about: After arXiv 2311.01028. A run is ten epochs and one test. For our default solver, the whole search counts as annealing.
seeds: [0]
vary: {images: [150]}
test_every_epoch: false
models:
  FCNN, SGD: false
  ClasswiseNBMF: false
  PatchNBMF: false
  NBMF by PyQUBO: {model.annealer: {class_path: PyQUBOAnnealer, init_args: {reads: 50}}}
table: [test/accuracy, train/rmse, seconds, total/solver_seconds, total/annealer/anneal_seconds]
figures:
  time:
    x: model
    y: {wall time: seconds, H steps: total/solver_seconds, annealing: total/annealer/anneal_seconds}
    together: true
    label: seconds
    log: y
