"""The plan cache. `lookup` is on the way to every first result, so it imports little."""
