name: meltingpot/hidden_agenda
