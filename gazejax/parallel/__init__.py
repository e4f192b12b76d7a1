"""Several processes as one job, and the devices that they share."""
