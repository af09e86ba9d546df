"""The three drivers of a turn, named for who owns the conversation's history."""
