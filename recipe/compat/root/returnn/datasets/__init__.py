"""Of RETURNN's dataset modules, only `hdf` is here."""
