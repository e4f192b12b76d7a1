"""The step, the loop, the optimiser, logs, stopping and recovery."""
