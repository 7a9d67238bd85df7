# Kuhn-Munkres assignment to the modes of a reference recording.
name: assignment
