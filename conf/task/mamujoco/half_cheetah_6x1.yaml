name: mamujoco/half_cheetah_6x1
robot: HalfCheetah
agent_conf: "6x1"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
