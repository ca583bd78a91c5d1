"""The train state, and what is kept of it when `get_network` gives another network or `#config`."""

import logging
from contextlib import ExitStack

from recipe.returnn.backend import Model
from recipe.returnn.checkpoints.checkpoint import Checkpoint
from recipe.returnn.identity.canonical import digest
from recipe.returnn.identity.diff.difference import differences, summary
from recipe.returnn.run.config.options import Config, TrainOptions
from recipe.returnn.run.config.stages import DATA_KEYS, OPTIMIZER_KEYS
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.diagnosis import Diagnosis
from recipe.returnn.run.train.distribution.compiled_steps import CompiledReplicatedSteps
from recipe.returnn.run.train.distribution.replicas import Replicas
from recipe.returnn.run.train.distribution.steps import ReplicatedSteps
from recipe.returnn.run.train.optimization.compiled_steps import CompiledSteps
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.shared_steps import SharedSteps
from recipe.returnn.run.train.optimization.steps import Steps
from recipe.returnn.run.train.warm_start import carried_params

log = logging.getLogger(__name__)


class TrainState:
    """The model, optimiser, traced steps and data of the current epoch.

    It starts with the network of the checkpoint's epoch, so a resumed training changes networks as any other does.
    """

    def __init__(self, config: Config[TrainOptions], model: Model, start: Checkpoint, replicas: Replicas) -> None:
        self.config, self.model, self.replicas = config, model, replicas
        self.network_hash = config.network.hash  # now, so that what can't be hashed fails before the first epoch
        self.loaders: dict[str, Loader] = {}
        self._open_data = ExitStack()
        self._make_optimizer()
        if start.epoch and not self.optimizer.set_state(start.optimizer):
            log.warning("The checkpoint has no state for this optimiser and these parameters, so it starts afresh.")
        self._make_steps()

    def enter(self, epoch: int) -> None:
        """Switches to an epoch's config, and opens its datasets."""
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
            self._make_model(old)
        if is_new_network or keys & OPTIMIZER_KEYS:
            state = self.optimizer.get_state()
            self._make_optimizer()
            # Adam has one count of updates for all parameters, so new ones can't join the moments of old ones.
            fits = type(new.options.update_rule) is type(old.options.update_rule) and _trainable(new) == _trainable(old)
            log.info("The optimiser %s.", "goes on" if fits and self.optimizer.set_state(state) else "starts afresh")
            self._make_steps()

    def _make_model(self, old_config: Config) -> None:
        network, old = self.config.network, self.model.get_params()
        kept = carried_params(old_config, self.config, old)
        options, cores = self.config.options, self.model.cores
        compiled = self.model.compile
        self.model = Model(network, options.random_seed, options.precision, compiled, recompute=options.recompute)
        self.model.cores, self.network_hash = cores, network.hash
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
        self.optimizer = Optimizer(variables, config.options.update_rule, config.options, config.options.random_seed)

    def _make_steps(self) -> None:
        """Call this after the model and the optimiser are final, since further replicas copy both."""
        if self.model.cores > 1:
            self.steps: Steps = SharedSteps(self.model, self.optimizer)
        elif self.replicas.count == 1:
            self.steps = (CompiledSteps if self.model.compile else Steps)(self.model, self.optimizer)
        else:
            kind = CompiledReplicatedSteps if self.model.compile else ReplicatedSteps
            self.steps = kind(self.replicas, self.config, self.model, self.optimizer)
        self.diagnosis = Diagnosis(self.model)


def _trainable(config: Config) -> dict[str, tuple[int, ...]]:
    return {name: param.shape for name, param in config.network.params.items() if param.trainable}
