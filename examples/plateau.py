"""A callback that halves the learning rate when a metric stops rising, and in the end gives up.

marltui launch task=vmas/balance callbacks=[examples/plateau.py:Plateau]
"""


class Plateau:
    def __init__(self, metric="team_return", patience=10, least_lr=1e-6):
        self.metric, self.patience, self.least_lr = metric, patience, least_lr
        self.best, self.waited = None, 0

    def on_iteration_end(self, run):
        if (value := run.metrics.get(self.metric)) is None:  # no episode has ended in this one
            return
        if self.best is None or value > self.best:
            self.best, self.waited = value, 0
        else:
            self.waited += 1
        run.log("waited", self.waited)

        if self.waited == self.patience:
            self.waited, lr = 0, run.config["experiment"]["lr"] / 2
            if lr < self.least_lr:
                run.stop()
            else:
                run.set(f"experiment.lr={lr}")

    def state_dict(self):
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state):
        self.best, self.waited = state["best"], state["waited"]
