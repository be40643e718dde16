"""The parts of benchmark_arm.py."""
