"""Alignment: the assignment of corresponding modes of different recordings to one slot."""
