"""The PyTorch peers. This file imports nothing: `train` must set the environment up for torch."""
