# Train the quantum distance classifier on the Iris flowers. Needs no download.
model:
  class_path: DistanceClassifier
  init_args: {prototypes: 4}
data:
  class_path: IrisDataModule
trainer:
  max_epochs: 10
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: quantum_iris_classifier}}
  callbacks: [CircuitPictures]
