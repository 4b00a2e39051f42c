name: jaxmarl/hanabi
num_agents: 2
