name: meltingpot/coins
