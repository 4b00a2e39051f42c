"""A VMAS scenario's step, compiled to one kernel over the envs, and audited by VMAS itself.

Compiling: `factory` has `builder` trace a scenario. `tracer` turns the step's tensor operations
into a graph of `scalars`, by the rules in `operations`, and `llvm` makes a `kernel` of that.

Running: `env` steps the kernel, and hands a step to VMAS whenever the kernel doesn't cover it.
`sampling` chooses the steps and resets that `audit` has VMAS replay, and `comparison` judges them.
"""
