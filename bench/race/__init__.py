"""Times opsmith against other runtimes and compilers, by the method in docs/performance.md."""
