"""What takes the place of GPflow's `InducingPoints`: a module for each family, and its `starts`."""
