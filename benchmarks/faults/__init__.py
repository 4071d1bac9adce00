"""The parts of `fault_injection.py`."""
