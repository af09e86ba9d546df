"""Each user's sources as arrays in memory, and the background work that keeps them whole."""
