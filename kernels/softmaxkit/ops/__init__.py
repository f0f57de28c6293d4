"""Private: the public functions check their arguments, allocate, and choose the device here."""
