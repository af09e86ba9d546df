"""Export and import. Each reader turns its format into `items`, and `importer` stores them all by the same rules."""
