"""What each op reads, writes and aliases, and what it becomes on buffers. One file per dialect."""
