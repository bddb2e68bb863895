"""From shards to a model folder, on one worker or many."""
