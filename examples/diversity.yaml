# Two agents who see both goals and must each go to their own, held at a chosen diversity.
algorithm: ippo

model:
  name: dico
  desired_snd: 0.3

task:
  name: vmas/navigation
  n_agents: 2
  collisions: false
  observe_all_goals: true
  agents_with_same_goal: 1

experiment:
  gamma: 0.9
  lr: 5e-5
  on_policy_collected_frames_per_batch: 6000
  on_policy_n_minibatch_iters: 4
  on_policy_minibatch_size: 400
