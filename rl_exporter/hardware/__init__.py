"""Probes of the machine, and the sampler that runs them off the scrape path."""
