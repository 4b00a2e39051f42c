name: lbf/foraging
id: Foraging-8x8-2p-3f-v3  # any of Level-Based Foraging's Gymnasium ids
