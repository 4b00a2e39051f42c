# Three agents reach their goals, and each may speed for five steps of an episode.
algorithm:
  name: mappo_lagrangian
  cost_limit: 5

task:
  name: vmas/custom
  env: speeding.py
  max_steps: 100
  kwargs: {n_agents: 3, shared_rew: false}
