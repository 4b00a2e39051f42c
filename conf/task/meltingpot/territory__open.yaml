name: meltingpot/territory__open
