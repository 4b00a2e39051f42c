"""Times one of JaxMARL's baselines, from a clone. This runs in JaxMARL's own environment.

Arguments: the baseline's file, its config's file, and the number of iterations.
"""

import json
import runpy
import sys
import time

import jax
from omegaconf import OmegaConf

script, config_file, iterations = sys.argv[1], sys.argv[2], int(sys.argv[3])
jax.experimental.io_callback = lambda *_: None  # its logging, which calls wandb even if disabled
config = OmegaConf.to_container(OmegaConf.load(config_file))
config["TOTAL_TIMESTEPS"] = iterations * config["NUM_STEPS"] * config["NUM_ENVS"]
key, began = jax.random.PRNGKey(0), time.perf_counter()
train = jax.jit(runpy.run_path(script)["make_train"](config)).lower(key).compile()
compiled = time.perf_counter()
jax.block_until_ready(train(key))
each = (time.perf_counter() - compiled) / iterations
print(json.dumps({"seconds": each, "compiling": compiled - began}))
