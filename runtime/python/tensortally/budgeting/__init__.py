"""Holds a PyTorch loop to a budget, and estimates what a loop would need."""
