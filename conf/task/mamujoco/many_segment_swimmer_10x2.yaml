name: mamujoco/many_segment_swimmer_10x2
robot: ManySegmentSwimmer
agent_conf: "10x2"  # how the joints are dealt out
agent_obsk: 1  # how many joints away an agent sees
