"""From a net dict to the graph.

`plan` flattens the net dict and resolves its names, `build` runs each layer once, and `classes` has a
file for each family of layer classes.
"""
