import numpy as np

from marltui.learner.envs.python.shared_buffer import SLOT_BYTES, SharedBuffer


def test_images_go_through_shared_memory_and_all_else_with_the_parcel():
    generator, buffer = np.random.default_rng(0), SharedBuffer(2)
    frames = [
        {
            "image": generator.integers(256, size=(3, 41, 41), dtype=np.uint8),
            "map": generator.normal(size=(40, 40)),
            "reward": generator.normal(size=3),
        }
        for _ in range(2)
    ]
    parcels = [buffer.put(slot, frame) for slot, frame in enumerate(frames)]
    assert all(len(message.rest) < 1000 for message in parcels)
    np.testing.assert_equal([buffer.get(message) for message in parcels], frames)

    too_large = np.ones(SLOT_BYTES + 1, np.uint8)
    np.testing.assert_equal(buffer.get(buffer.put(0, too_large)), too_large)
    np.testing.assert_equal(buffer.get(parcels[1]), frames[1])
