import numpy as np

from marltui.learner.envs.python.shared_buffer import BYTES_AN_ENV, SharedBuffer


def test_images_go_through_shared_memory_and_all_else_with_the_message():
    generator, buffer = np.random.default_rng(0), SharedBuffer(2)
    frame = {
        "image": generator.integers(256, size=(3, 41, 41), dtype=np.uint8),
        "map": generator.normal(size=(40, 40)),
        "reward": generator.normal(size=3),
    }
    message = buffer.put(frame)
    assert len(message.rest) < 1000
    np.testing.assert_equal(buffer.get(message), frame)

    too_large = np.ones(2 * BYTES_AN_ENV + 1, np.uint8)
    np.testing.assert_equal(buffer.get(buffer.put(too_large)), too_large)
