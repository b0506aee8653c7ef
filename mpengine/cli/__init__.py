"""The command line: flags, the terminal and batch files. All of it runs on rank 0."""
