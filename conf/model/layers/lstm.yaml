# An LSTM, then an MLP. The keys are in gru.yaml.
defaults:
  - gru
  - _self_

name: lstm
