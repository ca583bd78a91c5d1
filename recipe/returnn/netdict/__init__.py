"""From a net dict to the graph: parsing, names, the plan, the types of `prev:` and parameter sharing."""
