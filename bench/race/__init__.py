"""Times opsmith against other runtimes and compilers, by the method in docs/internals/performance.md."""
