# For `qnbmf compare`: Asaoka and Kudo's accuracy, by the number of training images.
extends: papers/asaoka
title: "Asaoka and Kudo: accuracy by the number of training images"
vary: {images: [50, 100, 150, 300, 500, 1000]}
figures:
  images: {x: images, y: [best_epoch/test/accuracy, test/accuracy, test/cross_entropy], log: x, deviation: true}
