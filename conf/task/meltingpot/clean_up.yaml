name: meltingpot/clean_up
