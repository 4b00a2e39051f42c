name: meltingpot/gift_refinements
