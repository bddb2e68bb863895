"""All that knows Ray: starting it, capacity, tasks, Train and Serve."""
