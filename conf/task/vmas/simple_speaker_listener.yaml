name: vmas/simple_speaker_listener
max_steps: 100
