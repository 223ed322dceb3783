"""Learns fewer rows when not all can be afforded."""
