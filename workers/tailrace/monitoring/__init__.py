"""What an operator sees of a process: metrics, health and logs."""
