"""Decides what may leave the process, in logs and over the network."""
