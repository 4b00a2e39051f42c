name: vmas/multi_give_way
max_steps: 200
agent_collision_penalty: -0.1
