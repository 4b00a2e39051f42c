name: mamujoco/humanoid_9_8
robot: Humanoid
agent_conf: "9|8"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
