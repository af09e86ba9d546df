"""Summarises a conversation's older entries in the background."""
