"""Running the user's code from the run's copy, which gains the files that the code opens.

`imports` makes Python import from the copy's mirror. `opens` and `native_opens` see what the code
reads, and `keeper` stores that in the run. Nothing here imports torch.
"""
