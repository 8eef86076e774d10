"""A differential fuzzer: random programs, run in every way that has to give one answer."""
