"""Drafts a topology from a sample. Every guess is written beside its key, for a person to confirm."""
