# For `qnbmf compare`: Asaoka and Kudo's accuracy and training error, by epoch.
extends: papers/asaoka
title: "Asaoka and Kudo: accuracy and training RMSE by epoch"
trainer: {max_epochs: 150}
table: [best_epoch/test/accuracy, test/accuracy, test/cross_entropy, train/rmse, seconds]
figures:
  epochs: {x: epoch, y: [test/accuracy, test/cross_entropy], log: x, deviation: true}
  # PatchNBMF reconstructs patches and not whole images, so its error cannot be compared.
  rmse: {x: epoch, y: train/rmse, log: x, without: [PatchNBMF], deviation: true}
