# Search for 200 epochs for the 35 parts that fit the CBCL faces best.
# Needs cbcl_faces.npz in the data folder, which QNBMF_DATA names.
model:
  class_path: NBMF
  init_args: {rank: 35, search_epochs: 200}
data:
  class_path: NumpyDataModule
  init_args: {path: cbcl_faces.npz}
trainer:
  max_epochs: 201
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: faces_best}}
  callbacks: [PartPictures, ReconstructionPictures]
