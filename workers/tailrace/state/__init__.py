"""The journal: what is in its entries, and how they are signed and cut into records."""
