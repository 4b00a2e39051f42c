name: pettingzoo/simple_speaker_listener
task: simple_speaker_listener_v4
max_cycles: 100
