name: vmas/simple_crypto
max_steps: 100
dim_c: 4
