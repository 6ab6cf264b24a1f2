"""A seeded mutation fuzzer for every file and protocol parser: `python -m tests.fuzzing --help`."""
