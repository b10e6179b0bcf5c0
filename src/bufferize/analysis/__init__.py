"""Facts and decisions, each with its reason. Nothing here changes the graph."""
