"""What the models need of Lightning's Trainer: its batches, its settings, checkpoints, and estimates of paid work."""
