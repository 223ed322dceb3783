"""Ways to test other than on every row before it is learned."""
