"""Simulated times to events: the hazard, how long each record is followed, and events that end a subject."""
