"""Threads, progress, memory limits and random streams."""
