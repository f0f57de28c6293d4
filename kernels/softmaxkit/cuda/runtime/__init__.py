"""Device arrays, queues, and the way from Python source to a launch."""
