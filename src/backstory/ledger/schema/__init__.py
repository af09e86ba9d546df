"""The stored format: where each row lives (`keys`), and its bytes (`codec`). Only the ledger imports this."""
