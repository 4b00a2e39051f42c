"""Envs with JaxMARL's API."""

from marltui.learner.envs.jaxmarl import runtime

runtime.start()  # before any module here imports JaxMARL, which starts JAX
