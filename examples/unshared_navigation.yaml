# Two agents with a policy each, who see both goals and must each go to their own.
algorithm: ippo

task:
  name: vmas/navigation
  n_agents: 2
  collisions: false
  observe_all_goals: true
  agents_with_same_goal: 1

experiment:
  share_policy_params: false
  gamma: 0.9
  lr: 5e-5
