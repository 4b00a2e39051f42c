name: vmas/ball_passage
max_steps: 500
n_passages: 1
fixed_passage: false
random_start_angle: true
