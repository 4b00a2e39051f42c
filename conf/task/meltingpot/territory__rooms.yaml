name: meltingpot/territory__rooms
