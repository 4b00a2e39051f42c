name: local
max_parallel: null  # the most runs of a sweep that go at once
stall_seconds: 60  # with no env step or update for this long, a run is stalled
group_writable: false  # true lets your Unix group steer the run, and edit its folder
