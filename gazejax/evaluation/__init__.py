"""Probes, their scores on unseen people, analysis, and the choice of images to label."""
