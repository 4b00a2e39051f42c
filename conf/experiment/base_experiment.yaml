# Every experiment key, with the hyperparameter values of BenchMARL 1.5.2.

# Machine. A device is auto, cpu, cuda or cuda:N; auto takes what is quickest.
sampling_device: auto
train_device: auto
buffer_device: auto  # for replay, which can also be on disk
precision: auto  # auto, fp32 or bf16
kernels: auto  # auto, blas, onednn, or plain for none of the fast paths
capture: auto  # replay steps as CUDA graphs or CPU tapes; auto leaves out your own modules
compile_env: auto  # step a VMAS scenario as one kernel, on the sampling device
threads: auto  # CPU threads

# Agents
share_policy_params: true  # true, false, auto, or per group: {adversary: false, agent: [[a, b], [c]]}
distill_steps: 600  # to fit a merged network to its agents
prefer_continuous_actions: true
pool_size: 10  # earlier selves, for a group with plays=past
pool_interval: 30_000  # frames between two of them

# What the networks take
observe_agent_id: false  # the agent's place in its group, as one-hot; auto: one of 8, for any size of group
observe_last_action: false
frame_stack: 1  # the latest observations, this one included
normalize_observations: false  # by a running mean and variance; auto leaves out your own models
critics_see_all_groups: false  # a centralised critic takes other groups' agents too
agent_specific_critics: false  # a centralised critic runs once for each agent, with its inputs first; auto: up to 8 agents
share_trunk: false  # the policy's last layer also gives the value, and critic_model is unused

# What they learn from. Returns are always reported as the env gave them.
team_reward: false  # each agent trains on the sum of its group's rewards
reward_shaping: 1.0  # the weight of the shaped_reward that a JaxMARL env gives in its info
normalize_rewards: false  # divide them by their running root mean square

# Optimisation
orthogonal_init: false
gamma: 0.99  # auto goes from 0.9 to 0.99 with the length of the episodes
lr: 5.0e-5
critic_lr: null  # null is lr
lr_decay_start: 0  # from this frame on, the rates fall as one over the root of the frames. 0 is never
adam_eps: 1.0e-6
adam_extra_kwargs: {}
clip_grad_norm: true  # false clips each element, rather than the norm
clip_grad_val: 5.0  # null turns clipping off

# Length: the run ends at whichever comes first.
max_n_iters: null
max_n_frames: 3_000_000

# Collection
collect_with_grad: false  # keep the rollout's graph; training uses the detached batch
parallel_collection: false  # step envs that aren't vectorised in worker processes; or auto
envs_per_process: null  # at most this many of those in one process; null is no limit

# On-policy algorithms
on_policy_collected_frames_per_batch: 6000  # frames an iteration
on_policy_n_envs_per_worker: 10
on_policy_n_minibatch_iters: 45  # epochs over each batch
on_policy_minibatch_size: 400
on_policy_output_init_scale: 1.0  # multiplies the first weights of each network's last layer
on_policy_scale_values: false  # the critic learns large returns on a smaller scale

# Off-policy algorithms
off_policy_collected_frames_per_batch: 6000
off_policy_n_envs_per_worker: 10
off_policy_n_optimizer_steps: 1000
off_policy_train_batch_size: 128
off_policy_actor_lr_scale: 1.0  # the share of lr that a DDPG or SAC policy learns at
off_policy_n_steps: 1  # rewards in a target, before it bootstraps
off_policy_lambda: 1.0  # below 1, a λ-return over those steps
off_policy_sequence_length: 16  # steps in each sample, for a recurrent model
off_policy_burn_in: 0  # steps before those, which only fill its memory
off_policy_memory_size: 1_000_000
off_policy_init_random_frames: 0
off_policy_use_prioritized_replay_buffer: false
off_policy_prb_alpha: 0.6
off_policy_prb_beta: 0.4
soft_target_update: true
polyak_tau: 0.005
hard_target_update_frequency: 5
exploration_eps_init: 0.8
exploration_eps_end: 0.01
exploration_anneal_frames: null  # null is a third of the run

# What "best" means, for checkpoints, the list of runs and `compare`
score: null  # a metric's key, like team_return or final_info/GROUP/won; null is each group's return
score_mode: max  # or min

# Evaluation
evaluation: true
evaluation_interval: 120_000  # frames
evaluation_episodes: 10
evaluation_deterministic_actions: true  # auto samples where all actions are discrete
evaluation_static: false  # true plays the same episodes each time
final_episodes: auto  # once it has finished: 200, unless those would take long; 0 for none
render: true

# Output for other tools. The run folder's own metrics are always written.
loggers: [csv]  # also tensorboard, wandb and mlflow
project_name: benchmarl
wandb_extra_kwargs: {}
create_json: true
save_folder: null  # for the loggers' files; null is the run folder

# Checkpoints
checkpoint_interval: 0  # frames; 0 takes none by frames
checkpoint_seconds: 600  # the longest time between two; 0 takes none by time
keep_checkpoints_num: 3  # null keeps all; manual ones and the best are always kept
keep_undo_num: 5  # checkpoints from before live changes; null keeps all
exclude_buffer_from_checkpoint: false
