name: local
max_parallel: null  # bounds a sweep
