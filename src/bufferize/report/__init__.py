"""What a run found out: figures, the reasons for copies, and a picture of memory."""
