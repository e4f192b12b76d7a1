"""The mesh, the step, the loop, the optimiser, checkpoints and logs."""
