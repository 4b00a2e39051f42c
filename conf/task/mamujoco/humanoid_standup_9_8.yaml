name: mamujoco/humanoid_standup_9_8
robot: HumanoidStandup
agent_conf: "9|8"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
