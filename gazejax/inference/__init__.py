"""A finished run in use: in Python, on photos and videos, and exported."""
