name: meltingpot/coop_mining
