"""The tables of the papers, and the command that fills them in."""
