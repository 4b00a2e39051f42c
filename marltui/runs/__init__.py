"""The run folder: everything that viewers, the supervisor and the learner tell each other."""
