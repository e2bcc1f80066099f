"""Training objectives, one file each. `spec/components.py` has the table of their names."""

from cvl_sweep.methods.interface import Context, Method, Outcome, Task

__all__ = ["Context", "Method", "Outcome", "Task"]
