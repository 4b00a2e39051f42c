name: mamujoco/hopper_3x1
robot: Hopper
agent_conf: "3x1"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
