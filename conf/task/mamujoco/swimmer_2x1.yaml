name: mamujoco/swimmer_2x1
robot: Swimmer
agent_conf: "2x1"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
