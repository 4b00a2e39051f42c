name: mamujoco/ant_2x4
robot: Ant
agent_conf: "2x4"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
