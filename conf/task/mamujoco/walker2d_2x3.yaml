name: mamujoco/walker2d_2x3
robot: Walker2d
agent_conf: "2x3"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
