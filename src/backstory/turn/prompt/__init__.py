"""A prompt that Backstory assembles from a log: its steps, its summary and its size."""
