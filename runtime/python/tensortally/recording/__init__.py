"""Records a PyTorch loop as a trace.

hooks.py connects to PyTorch, and recorder.py works out what each tensor is. leaks.py looks for what
is kept by mistake, and journal.py writes the events.
"""
