"""Records a PyTorch loop as a trace.

hooks.py connects to PyTorch, and recorder.py works out what each tensor is, with the modules that
models.py finds and the user's lines from frames.py. leaks.py looks for what is kept by mistake, and
journal.py writes the events.
"""
