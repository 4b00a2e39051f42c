import numpy as np

from marltui.learner.envs.python.shelf import SLOT_BYTES, Shelf


def test_images_go_through_shared_memory_and_all_else_with_the_parcel():
    generator, shelf = np.random.default_rng(0), Shelf(2)
    frames = [
        {
            "image": generator.integers(256, size=(3, 41, 41), dtype=np.uint8),
            "map": generator.normal(size=(40, 40)),
            "reward": generator.normal(size=3),
        }
        for _ in range(2)
    ]
    parcels = [shelf.put(slot, frame) for slot, frame in enumerate(frames)]
    assert all(len(parcel.rest) < 1000 for parcel in parcels)
    np.testing.assert_equal([shelf.get(parcel) for parcel in parcels], frames)

    too_large = np.ones(SLOT_BYTES + 1, np.uint8)
    np.testing.assert_equal(shelf.get(shelf.put(0, too_large)), too_large)
    np.testing.assert_equal(shelf.get(parcels[1]), frames[1])
