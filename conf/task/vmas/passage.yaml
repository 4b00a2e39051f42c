name: vmas/passage
max_steps: 500
n_passages: 1
shared_reward: true
