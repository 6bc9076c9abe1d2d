# Asaoka and Kudo: accuracy and training RMSE by epoch, on 300 MNIST images with 40 parts.
extends: papers/asaoka
title: "Asaoka and Kudo: accuracy and training RMSE by epoch"
trainer: {max_epochs: 150}
table: [best_epoch/test/accuracy, test/accuracy, test/cross_entropy, train/rmse, seconds]
figures:
  epochs: {x: epoch, y: [test/accuracy, test/cross_entropy], log: x, deviation: true}
  rmse: {x: epoch, y: train/rmse, log: x, without: [PatchNBMF], deviation: true}  # Its error is that of patches.
