"""Turns what a script tracks into a state, and back, without pickle."""
