"""What an operator's commands do to a running or a stopped job."""
