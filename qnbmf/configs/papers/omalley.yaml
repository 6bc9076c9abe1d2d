# For `qnbmf compare`: O'Malley et al.'s faces from 35 parts, by NBMF and by NMF.
# It compares the share of zeros in the codes, the error, and the bytes that a code takes.
title: "O'Malley et al.: faces"
about: After arXiv 1704.01605, on the 2,429 CBCL faces. As bundled, it uses no quantum device.
seeds: [0, 1, 2]
data: {class_path: NumpyDataModule, init_args: {path: cbcl_faces.npz}}
trainer: {max_epochs: 14}
model:
  class_path: NBMF
  init_args:
    # The paper's constants.
    rank: 35
    alpha: 0.01
    optimizer: {class_path: qnbmf.optim.ProjectedGradient, init_args: {lr: 1}}
    # Plain alternation, as in the paper, without qnbmf's improvements.
    start: random
    steps: 100
    final_rate: 1
    keep_better: false
    reseed: false
    scaling: none
models:
  NBMF:
    trainer.callbacks: [{class_path: ReconstructionPictures, init_args: {count: 2}}]
  # The authors' own code starts from random parts, and not from random codes.
  NBMF from random parts: {model.start: random_parts}
  NMF: {model: NMF, model.rank: 35, trainer.max_epochs: 100}
table: [train/zeros, train/relative_error, code_bytes, seconds]
figures:
  sparsity:
    x: model
    deviation: true
    y: {share of zeros in the codes: train/zeros, relative error: train/relative_error, bytes of one face's code: code_bytes}
