"""Runs on several processes and hosts: one exporter for each host, found through the engine."""
