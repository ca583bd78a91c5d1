"""What makes two experiments the same. A config's values become a `snapshot`, which is hashed, written and compared.

`canonical` gives a snapshot's hash. `frozen` and `late_dims` are what experiments use. `memo` and `plain_model` keep a
sweep from paying for its model twice.
"""
