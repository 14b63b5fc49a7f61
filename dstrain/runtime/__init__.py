"""Devices, ranks, collectives, signals and the watchdog."""
