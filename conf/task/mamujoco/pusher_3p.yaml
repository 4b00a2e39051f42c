name: mamujoco/pusher_3p
robot: Pusher
agent_conf: "3p"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
