"""Attention and Transformer layers.

Axes: B batch, T query steps, S source steps, D model width, N heads, H width of a head.
A padding is 1 at the steps to ignore.
"""
