name: meltingpot/predator_prey__open
