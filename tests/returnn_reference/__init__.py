"""What RETURNN computes for the tests' cases, recorded so that the tests compare with it where it isn't installed.

    RETURNN_PYTHON=/path/to/python python -m tests.returnn_reference.record

Each subject has a module here that makes its questions, a module of the same name in `returnn_side/` that answers them
in RETURNN's interpreter, and a file in `recordings/`, where every answer names the version of RETURNN that gave it.
"""
