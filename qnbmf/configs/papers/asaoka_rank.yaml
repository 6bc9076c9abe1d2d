# For `qnbmf compare`: Asaoka and Kudo's accuracy, by the number of parts.
extends: papers/asaoka
title: "Asaoka and Kudo: accuracy by the number of parts"
vary: {images: [150], rank: [10, 20, 40, 60, 80, 100]}
models:
  NMF, coordinate, 200 epochs: {model: NMFClassifier, model.rank: $rank, trainer.max_epochs: 200, test_every_epoch: false}
figures:
  rank: {x: rank, y: [best_epoch/test/accuracy, test/accuracy, test/cross_entropy], deviation: true}
