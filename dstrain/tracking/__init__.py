"""Throughput, cost, and the MLflow mirror of a run folder."""
