# For `qnbmf compare`: Asaoka and Kudo's pictures of the parts, and which classes use them.
extends: papers/asaoka
title: "Asaoka and Kudo: the parts"
seeds: [0]
test_every_epoch: false
trainer: {max_epochs: 10, callbacks: [PartPictures, UsagePictures]}
models: {"FCNN, SGD": false, ClasswiseNBMF: false, PatchNBMF: false}
table: [test/accuracy, train/rmse, train/zeros]
figures:
  zeros: {x: model, y: [train/zeros, test/accuracy], deviation: true}
