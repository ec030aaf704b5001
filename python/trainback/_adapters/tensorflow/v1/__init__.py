"""Graphs that a Session runs."""
