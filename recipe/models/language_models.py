"""Language models over labels. A sentence starts after the label `END`, and ends with it."""

from typing import Any

from recipe.returnn import nn

END = 0


def with_start(labels: nn.Tensor, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
    return nn.pad(labels, axis=time, padding=(1, 0), value=END)


def with_end(labels: nn.Tensor, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
    return nn.pad(labels, axis=time, padding=(0, 1), value=END)


class LanguageModel(nn.Module):
    """Called as `logits, state = lm(labels, spatial_dim=..., state=...)`, along a sequence or for a step of a loop."""

    def initial_state(self) -> Any:
        """What a loop must carry for it."""
        return ()

    def mark_losses(self, labels: nn.Tensor, *, time: nn.Dim) -> None:
        before, steps = with_start(labels, time)
        logits, _ = self(before, spatial_dim=steps)
        logits.mark_as_loss("ce", loss="ce", target=with_end(labels, time)[0], input_type="logits")


class LstmLm(LanguageModel):
    """An embedding and LSTMs of size `dim`. With an `out_dim` other than the labels it is a transducer's predictor."""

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
    """It has no state of its own, since a loop keeps the past of self-attention."""

    def __init__(
        self, labels: nn.Dim, *, num_layers: int = 2, dim: int = 128, num_heads: int = 4, dropout: float = 0.1
    ) -> None:
        options: dict[str, Any] = {"num_heads": num_heads, "dropout": dropout, "att_dropout": dropout}
        self.decoder = nn.TransformerDecoder(None, labels, nn.FeatureDim("lm", dim), num_layers=num_layers, **options)

    def __call__(self, labels: nn.Tensor, *, spatial_dim: nn.Dim, state: tuple[()] = ()) -> tuple[nn.Tensor, tuple[()]]:
        return self.decoder(labels, spatial_dim=spatial_dim), state
