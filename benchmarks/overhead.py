"""What a supervisor and an attached dashboard take, as a share of the learner's processor time.

On a single core, that is what they would cost the learner. With one to spare, they cost it less.
"""

import sys

import psutil
from common import describe_machine, scratch_home
from dashboard_terminal import Terminal

import marltui

SECONDS = 40


def main():
    print(describe_machine())
    with scratch_home():
        run = marltui.launch("experiment.train_device=cpu", "experiment.threads=1")
        try:
            learner = psutil.Process(run.wait(iteration=3)["pid"])
            processes = (learner, learner.parent())
            with Terminal([sys.executable, "-m", "marltui", "attach", run.id], (120, 40)) as screen:
                screen.wait_for(lambda text: "running" in text)
                screen.listen(3)

                def used():
                    return [*(sum(x.cpu_times()[:2]) for x in processes), screen.cpu_seconds()]

                before = used()
                screen.listen(SECONDS)
                training, *others = (b - a for a, b in zip(before, used(), strict=True))
        finally:
            run.kill()
    supervisor, dashboard = (seconds / training for seconds in others)
    print(f"supervisor {supervisor:.1%}, dashboard {dashboard:.1%}")


if __name__ == "__main__":
    main()
