"""A small SSA graph in plain Python, which hosts lift their IR into and write back from."""
