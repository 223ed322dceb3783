"""Records in and out: decoding and checks into columns, and the JSON that Tailrace publishes."""
