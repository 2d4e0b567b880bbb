"""Records a PyTorch loop as a trace.

hooks.py hears from PyTorch, recorder.py works out what each tensor is, leaks.py looks for what is
kept in vain, and journal.py writes the events.
"""
