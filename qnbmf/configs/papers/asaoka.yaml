# For `qnbmf compare`: Asaoka and Kudo's classifier and its rivals, on 300 MNIST images.
# The other asaoka configs extend this one. $images and $rank stand for each value under `vary` in turn.
title: "Asaoka and Kudo: 300 images, 40 parts"
about: After arXiv 2311.01028. The paper reports the best epoch's accuracy on the test set. As bundled, it uses no quantum device.
seeds: [0, 1, 2]
vary: {images: [300], rank: [40]}
data: {class_path: MNISTDataModule, init_args: {train_size: $images, test_size: 500}}
trainer: {max_epochs: 10}
test_every_epoch: true
model:
  class_path: NBMFClassifier
  init_args:
    # The paper's constants.
    rank: $rank
    label_weight: 9
    alpha: 1.0e-4
    optimizer: {class_path: qnbmf.optim.ClampedRMSprop, init_args: {lr: 0.01, beta: 0.99, eps: 1.0e-7, upper: 1}}
    # We do not know how many steps the paper's W step takes.
    steps: 10
    # Plain alternation, as in the paper, without qnbmf's improvements.
    start: random
    final_rate: 1
    keep_better: false
    reseed: false
    scaling: none
models:
  NBMF: {}
  FCNN, Adam: {model: FCNN, model.hidden: [$rank]}
  FCNN, SGD: {model: FCNN, model.hidden: [$rank], model.optimizer: {class_path: SGD, init_args: {lr: 0.01}}}
  NMF, multiplicative: {model: NMFClassifier, model.rank: $rank, model.updates: multiplicative}
  NMF, coordinate: {model: NMFClassifier, model.rank: $rank, model.updates: coordinate}
  # These two models are ours, and are not in the paper.
  ClasswiseNBMF: {model: ClasswiseNBMF, trainer.max_epochs: 3, test_every_epoch: false}
  PatchNBMF: {model: PatchNBMF, trainer.max_epochs: 5, test_every_epoch: false}
table: [best_epoch/test/accuracy, test/accuracy, test/cross_entropy, seconds]
figures:
  accuracy: {x: model, y: [best_epoch/test/accuracy, test/accuracy], deviation: true}
