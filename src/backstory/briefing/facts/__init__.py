"""Finds lasting facts in what users write, with no call to a language model. scripts/profile fits the networks."""
