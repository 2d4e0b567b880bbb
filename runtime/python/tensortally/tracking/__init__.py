"""What `record` and `budget` share: how they see a PyTorch program.

tracker.py reports operators, storages and saved tensors, and operators.py says what an operator
reads and writes. models.py finds the modules and optimizers, and frames.py the user's lines.
eager.py keeps compiled code from hiding its operators.
"""
