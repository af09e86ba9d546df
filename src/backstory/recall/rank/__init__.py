"""From a query and an index to matches: parse, gather evidence and candidates, describe, rank, select."""
