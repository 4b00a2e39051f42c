name: mamujoco/many_segment_ant_2x3
robot: ManySegmentAnt
agent_conf: "2x3"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
