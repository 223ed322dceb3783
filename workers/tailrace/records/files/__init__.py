"""Reads a data file as the features and labels that a topology would get from Kafka.

A file is read once, in chunks. What has to wait for the whole file, such as the order of its rows or
the meaning of 03/04/2024, waits in temporary files, so memory does not grow with the number of rows.
"""
