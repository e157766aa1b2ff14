"""Calls on this machine: through its sound card, or from and to files."""
