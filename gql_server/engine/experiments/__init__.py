"""Plays the trials of experiments, with tools answered from the recording, and checks the replies."""
