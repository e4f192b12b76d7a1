"""Self-supervised gaze estimation in JAX and Flax."""
