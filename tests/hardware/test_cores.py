from marltui.hardware import cores


def test_threads_are_shared_out_among_the_learners_that_are_there(start_run, monkeypatch):
    start_run("experiment.max_n_iters=100000")
    assert cores.other_learners() >= 1

    monkeypatch.setattr(cores, "allowed_cores", lambda: 12)
    for others, threads in ((0, 6), (2, 2), (20, 1)):
        monkeypatch.setattr(cores, "other_learners", lambda others=others: others)
        assert cores.auto_threads() == threads
