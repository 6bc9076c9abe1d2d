# Find 35 parts of the CBCL faces, as O'Malley et al. did.
# Needs cbcl_faces.npz in the data folder, which QNBMF_DATA names.
model:
  class_path: NBMF
  init_args: {rank: 35}
data:
  class_path: NumpyDataModule
  init_args: {path: cbcl_faces.npz}
trainer:
  max_epochs: 14
  logger: {class_path: TensorBoardLogger, init_args: {save_dir: runs, name: faces}}
  callbacks: [PartPictures, ReconstructionPictures]
