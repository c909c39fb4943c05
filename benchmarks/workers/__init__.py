"""The programs that are timed. Each runs in a new process, some in a peer's environment without bayeslm."""
