"""A traced step's tensor operations as machine code for a CPU.

`rules` says how each operation is done with `loops` and `products`. Those write a function for each
set of shapes, in the vectors of `ir` and with the functions of `elementary`. A `program` compiles
the functions, and calls them one after another without Python.
"""
