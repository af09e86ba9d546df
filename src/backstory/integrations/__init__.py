"""Backstory inside other frameworks. Each module but `tools` needs the extra of its name."""
