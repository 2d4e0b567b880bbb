"""Holds a PyTorch loop to a budget, as in Dynamic Tensor Rematerialization (Kirisame et al., 2020).

budget.py decides what to drop, with the sizes from costs.py, and history.py makes it again.
heap.py gives freed memory back to the system. estimate.py runs all this on fake tensors.
"""
