name: vmas/ball_trajectory
max_steps: 100
joints: true
