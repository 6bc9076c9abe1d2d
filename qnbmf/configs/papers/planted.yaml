# For `qnbmf compare`: whether a fit recovers the parts of made-up data. Needs no download.
extends: papers/omalley
title: Planted factors
about: The data is exactly the product of binary codes and 8 parts, so a relative error near 0 means that they were found.
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
data: {class_path: PlantedDataModule, init_args: {samples: 500, features: 50, rank: 8}}
trainer: {max_epochs: 20, callbacks: [qnbmf.callbacks.planted.FactorPictures]}
models:
  NBMF: false
  NBMF from random parts: false
  NMF: false
  Plain alternation: {model.rank: 8, model.steps: 20}
  Our defaults: {model: NBMF, model.rank: 8}
table: [train/relative_error, seconds]
figures:
  loss: {x: epoch, y: train/relative_error, deviation: true}
