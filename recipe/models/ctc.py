"""CTC."""

from recipe.models.encoders import NetDict


def ctc_network(encoder: NetDict, *, target: str = "classes") -> NetDict:
    """The encoder with an `output` over the target's labels and a blank, which comes last."""
    return encoder | {"output": {"class": "softmax", "from": "encoder", "loss": "ctc", "target": target}}
