apiVersion: v2
name: xdl
description: Trains a recommender model on model servers and workers, and serves its checkpoints
version: 0.1.0
appVersion: 0.1.0
# For a Job's podFailurePolicy and podReplacementPolicy, and for a preStop hook that sleeps.
kubeVersion: ">=1.30.0-0"
