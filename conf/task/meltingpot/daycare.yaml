name: meltingpot/daycare
