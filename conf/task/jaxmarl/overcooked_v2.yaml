name: jaxmarl/overcooked_v2
layout: cramped_room  # any of JaxMARL's
