name: pettingzoo/simple_crypto
task: simple_crypto_v3
max_cycles: 100
