"""Checkpoints: ordinary .pt files, written safely and in the background. Needs torch."""
