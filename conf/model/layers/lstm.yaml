# An LSTM, then an MLP. The keys are in gru.yaml.
defaults:
  - layers/gru@_here_
  - _self_

name: lstm
