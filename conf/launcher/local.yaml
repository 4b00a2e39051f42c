name: local
max_parallel: null  # bounds a sweep
stall_seconds: 60  # with no env step or update for this long, a run is stalled
group_writable: false  # true lets your Unix group steer the run, and edit its folder
