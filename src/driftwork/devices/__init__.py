"""What the hardware asks of any computation: memory, threads, and where a function can run."""
