"""What a training works on, and how much of it is kept when `get_network` gives something else."""

import logging
from contextlib import ExitStack

from recipe.returnn.backend import Model
from recipe.returnn.config.canonical import digest
from recipe.returnn.config.difference import differences, summary
from recipe.returnn.config.options import Config
from recipe.returnn.config.stages import DATA_KEYS, OPTIMIZER_KEYS
from recipe.returnn.training.checkpoint import Checkpoint
from recipe.returnn.training.loader import Loader
from recipe.returnn.training.optimizer import Optimizer
from recipe.returnn.training.steps import Steps

log = logging.getLogger(__name__)


class Trainee:
    """The model, optimiser, traced steps and data of the current epoch.

    It starts as the epoch of `start` left it, so a resumed training goes through a change as an undisturbed one does.
    """

    def __init__(self, config: Config, model: Model, start: Checkpoint) -> None:
        self.config, self.model = config, model
        self.network_hash = config.network.hash  # now, so that what can't be hashed fails before the first epoch
        self.loaders: dict[str, Loader] = {}
        self._open_data = ExitStack()
        self._make_optimizer()
        if start.epoch and not self.optimizer.set_state(start.optimizer):
            log.warning("The checkpoint has no state for this optimiser and these parameters, so it starts afresh.")

    def enter(self, epoch: int) -> None:
        old, self.config = self.config, self.config.at(epoch)
        if self.config is not old:
            self._change(old, epoch)
        if not self.loaders:
            keys = self.config.network.required_inputs()
            for name in self.config.datasets:
                self.loaders[name] = self._open_data.enter_context(Loader(self.config, name, keys))

    def close(self) -> None:
        self.loaders = {}
        self._open_data.close()

    def _change(self, old: Config, epoch: int) -> None:
        new = self.config
        assert old.stage is not None and new.stage is not None
        is_new_network = new.network is not old.network
        lines = summary(differences(old.stage.form, new.stage.form))
        log.info(
            "Epoch %d has another %s:\n  %s", epoch, "network" if is_new_network else "#config", "\n  ".join(lines)
        )
        before, after = old.stage.form["#config"], new.stage.form["#config"]
        keys = {key for key in before | after if key not in before or key not in after}
        keys |= {key for key in before.keys() & after.keys() if digest(before[key]) != digest(after[key])}
        if is_new_network or keys & DATA_KEYS:
            self.close()
        if is_new_network:
            self._make_model()
        if is_new_network or keys & OPTIMIZER_KEYS:
            state = self.optimizer.get_state()
            self._make_optimizer()
            # Adam has one count of updates for all parameters, so new ones can't join the moments of old ones.
            fits = type(new.update_rule) is type(old.update_rule) and _trainable(new) == _trainable(old)
            log.info("The optimiser %s.", "goes on" if fits and self.optimizer.set_state(state) else "starts afresh")

    def _make_model(self) -> None:
        network, old = self.config.network, self.model.get_params()
        kept = {
            name: old[name]
            for name, param in network.params.items()
            if name in old and (old[name].shape, old[name].dtype.name) == (param.shape, param.dtype)
        }
        options = self.config.options
        self.model, self.network_hash = Model(network, options.random_seed, options.precision), network.hash
        self.model.set_params(kept)
        log.info("Parameters carried over: %d of %d", len(kept), len(network.params))
        for title, names in (("New", network.params.keys() - kept), ("Dropped", old.keys() - network.params)):
            if names:
                log.info("%s: %s", title, ", ".join(summary(sorted(names))))
        for note in network.notes:
            log.info("%s", note)

    def _make_optimizer(self) -> None:
        config = self.config
        variables = {name: self.model.variables[name] for name in _trainable(config)}
        self.optimizer = Optimizer(variables, config.update_rule, config.options)
        self.steps = Steps(self.model, config.network.required_inputs(), self.optimizer)


def _trainable(config: Config) -> dict[str, tuple[int, ...]]:
    return {name: param.shape for name, param in config.network.params.items() if param.trainable}
