"""Steps and episodes from the rewards and dones of environments."""
