"""Language models over labels. A sentence starts after the label `END`, and ends with it."""

from typing import Any

from recipe.returnn import nn

END = 0


def with_start(labels: nn.Tensor, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
    """A decoder's input: `labels` with `END` before them along `time`, and the longer dim."""
    return nn.pad(labels, axis=time, padding=(1, 0), value=END)


def with_end(labels: nn.Tensor, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
    """A decoder's target: `labels` with `END` after them along `time`, and the longer dim."""
    return nn.pad(labels, axis=time, padding=(0, 1), value=END)


class LanguageModel(nn.Module):
    """The base class of neural language models. It adds the cross-entropy loss.

    A subclass is constructed from the dim of the labels. It is called as
    `logits, state = lm(labels, spatial_dim=..., state=...)`, on whole sequences or on one step of a search.
    """

    def initial_state(self) -> Any:
        """The state before the first label, which a search carries from step to step."""
        return ()

    def mark_losses(self, labels: nn.Tensor, *, time: nn.Dim) -> None:
        before, steps = with_start(labels, time)
        logits, _ = self(before, spatial_dim=steps)
        logits.mark_as_loss("ce", loss="ce", target=with_end(labels, time)[0], input_type="logits")


class LstmLm(LanguageModel):
    """A language model of an embedding and stacked LSTMs.

    Args:
        labels: The dim of the labels. `asr.train_lm` supplies it.
        num_layers: The number of LSTMs.
        dim: The size of the embedding and of each LSTM.
        dropout: The rate of dropout on each layer's input.
        out_dim: The dim of the output, by default the labels. With another, it serves as a transducer's predictor.
    """

    def __init__(
        self,
        labels: nn.Dim,
        *,
        num_layers: int = 1,
        dim: int = 256,
        dropout: float = 0.2,
        out_dim: nn.Dim | None = None,
    ) -> None:
        self.hidden_dim, self.dropout = nn.FeatureDim("lstm", dim), dropout
        self.embedding = nn.Embedding(labels, self.hidden_dim)
        self.layers = [nn.LSTM(self.hidden_dim, self.hidden_dim) for _ in range(num_layers)]
        self.projection = nn.Linear(self.hidden_dim, out_dim or labels)

    def initial_state(self) -> list[nn.LstmState]:
        return [lstm.default_initial_state() for lstm in self.layers]

    def __call__(
        self, labels: nn.Tensor, *, spatial_dim: nn.Dim, state: list[nn.LstmState] | None = None
    ) -> tuple[nn.Tensor, list[nn.LstmState]]:
        x, after = self.embedding(labels), []
        for index, lstm in enumerate(self.layers):
            x, last = lstm(nn.dropout(x, self.dropout), spatial_dim=spatial_dim, state=state[index] if state else None)
            after.append(last)
        return self.projection(nn.dropout(x, self.dropout)), after


class TransformerLm(LanguageModel):
    """A decoder-only Transformer language model. It has no state, since a loop caches the past of self-attention.

    Args:
        labels: The dim of the labels. `asr.train_lm` supplies it.
        num_layers: The number of Transformer layers.
        dim: The model dimension.
        num_heads: The number of attention heads.
        dropout: The rate of all dropout.
    """

    def __init__(
        self, labels: nn.Dim, *, num_layers: int = 2, dim: int = 128, num_heads: int = 4, dropout: float = 0.1
    ) -> None:
        options: dict[str, Any] = {"num_heads": num_heads, "dropout": dropout, "att_dropout": dropout}
        self.decoder = nn.TransformerDecoder(None, labels, nn.FeatureDim("lm", dim), num_layers=num_layers, **options)

    def __call__(self, labels: nn.Tensor, *, spatial_dim: nn.Dim, state: tuple[()] = ()) -> tuple[nn.Tensor, tuple[()]]:
        return self.decoder(labels, spatial_dim=spatial_dim), state
