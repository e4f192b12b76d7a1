"""Features, probes, protocols and analysis. All of it reads a work directory."""
