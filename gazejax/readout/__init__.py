"""From a frozen encoder to gaze: the embedder, linear heads and personal calibration."""
