"""Proof that tensors are right. Nothing here shares arithmetic with the fast path."""
