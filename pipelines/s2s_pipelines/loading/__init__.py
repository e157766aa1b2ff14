"""Turns a config into running handlers and connections."""
