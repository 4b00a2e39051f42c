name: vmas/joint_passage_size
max_steps: 500
n_passages: 3
fixed_passage: false
random_start_angle: false
random_goal_angle: false
observe_joint_angle: false
