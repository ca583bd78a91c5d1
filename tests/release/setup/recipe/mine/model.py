from recipe.models.recognizer import CtcRecognizer, LevelNorm
from recipe.returnn import nn


class Encoder(nn.Module):
    def __init__(self, features: nn.Dim, hidden: nn.Dim) -> None:
        self.conv = nn.Conv1d(features, hidden, 7, strides=4, padding="same")
        self.lstm = nn.LSTM(hidden, hidden)

    def __call__(self, x: nn.Tensor, *, in_spatial_dim: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        x, frames = self.conv(x, in_spatial_dim=in_spatial_dim)
        x, _ = self.lstm(nn.relu(x), spatial_dim=frames)
        return x, frames


class MyCtc(CtcRecognizer):
    def __init__(self, features: nn.Dim, labels: nn.Dim, *, dim: int) -> None:
        hidden = nn.FeatureDim("hidden", dim)
        super().__init__(Encoder(features, hidden), hidden, labels, norm=LevelNorm(features))
