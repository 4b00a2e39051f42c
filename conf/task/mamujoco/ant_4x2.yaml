name: mamujoco/ant_4x2
robot: Ant
agent_conf: "4x2"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
