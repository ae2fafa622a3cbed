"""Plans: the steps, weights and memory layout that the native runtime executes."""
