"""A VMAS scenario's step, traced once and compiled to one kernel over the envs.

`tracer` turns the step's tensor operations into a graph of `scalars`, by the rules in `operations`.
`llvm` makes a `kernel` of that. `builder` does so for a scenario, and checks the result against it.
`env` steps the kernel, and hands a step to VMAS whenever the kernel doesn't cover it.
"""
