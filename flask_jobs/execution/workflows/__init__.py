"""Steps, waits and gathers, and the journal that replays them."""
