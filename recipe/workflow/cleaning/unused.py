"""Which job folders may go. One does only if a run of it is on record, and nothing that we know of still needs it."""

import os
import shlex
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recipe.base.errors import BoulderError, ConfigError, first_few
from recipe.workflow import gs
from recipe.workflow.bookkeeping import runs
from recipe.workflow.bookkeeping.header import setup_in_header
from recipe.workflow.bookkeeping.needs import present_links, present_needs, real_work_folder
from recipe.workflow.bookkeeping.runs import RunRecord
from recipe.workflow.inspection.dry_run import Answer, ask
from recipe.workflow.inspection.folders import JobFolder, job_folders, job_id, links_below, work_folder
from recipe.workflow.inspection.states import ACTIVE, States, has_unfinished_task

_CONFIGS_LOADED_AT_ONCE = 4


@dataclass(frozen=True)
class _Replay:
    """Configs to load together, with the variables of an earlier run, or with the present ones if that is None."""

    configs: tuple[str, ...]
    variables: tuple[tuple[str, str], ...] | None = None
    sources: tuple[str, ...] = ()

    @staticmethod
    def of(record: RunRecord, configs: Sequence[str]) -> "_Replay":
        return _Replay(tuple(configs), tuple(record.variables.items()), tuple(record.sources))

    def load(self) -> Answer | ConfigError:
        environment = dict(os.environ)
        if self.variables is not None:
            present = runs.choosing_variables([*self.sources, *self.configs])
            # The settings stay where the run didn't override them, since they may say where the work folder is.
            unset = {name for name in present if not name.startswith("SIS_")}
            environment = {name: text for name, text in environment.items() if name not in unset} | dict(self.variables)
        try:
            return ask(_needs_of_loaded_configs, self.configs, environment, with_callbacks=True)
        except ConfigError as error:
            return error


def _needs_of_loaded_configs() -> dict[str, list[str]]:
    return {"needs": sorted(present_needs()[real_work_folder()]), "links": sorted(present_links())}


class Survey:
    """Sorts the job folders into those to keep and those that may go.

    Args:
        named: The configs that stand for all that this setup needs. Without any, all under config/ count, and so do
            the setup's recorded runs, its links and its unfinished jobs. Other setups' needs count either way.
    """

    def __init__(self, named: Sequence[str] = ()) -> None:
        self._setup = Path(gs.BASE_DIR).resolve()
        self._folders = {folder.resolve(): folder for folder in job_folders(cleared=True)}
        self._by_name = {folder.name: real for real, folder in self._folders.items()}
        self._reasons: dict[Path, str | None] = {}  # why each kept folder stays; None if a loaded config needs it
        self._needs: set[str] = set()
        self._links: set[str] = set()
        self._records = runs.recorded_runs()
        self._own_records = [record for record in self._records if record.setup_folder() == self._setup]
        if self._folders and named:
            self._keep_for_named_configs(named)
        elif self._folders:
            self._keep_for_present_and_recorded_configs()
            self._keep_what_links_lead_to()
        self._keep_unfinished_jobs(only_active=bool(named))
        self._kept_for_this_setup = set(self._reasons)
        self._keep_for_other_setups()
        if not named:
            self._keep_unrecorded_jobs()

    def unused(self) -> list[Path]:
        return [folder for real, folder in self._folders.items() if real not in self._reasons]

    def kept_without_a_config(self) -> dict[str, list[Path]]:
        """The folders that stay though no config of this setup was seen to need them, by the reason."""
        groups: dict[str, list[Path]] = {}
        for real, reason in self._reasons.items():
            if reason:
                groups.setdefault(reason, []).append(self._folders[real])
        return groups

    def drop_former_needs(self) -> None:
        """Amends this setup's records, so that they no longer keep another setup from removing what this one let go."""
        for record in self._own_records:
            needed = [
                need
                for need in record.needs
                if need in self._needs or self._kept_for_this_setup.intersection(self._holders(need))
            ]
            if needed != record.needs:
                record.dropped = sorted({*record.dropped, *record.needs}.difference(needed))
                record.needs = needed
                record.write(real_work_folder())

    # This setup's configs

    def _keep_for_named_configs(self, named: Sequence[str]) -> None:
        # A config can change the ids of the next one, so each counts alone and all count together.
        replays = [*(_Replay((config,)) for config in named), _Replay(tuple(named))]
        for replay, answer in self._load(replays).items():
            if len(replay.configs) == 1 and isinstance(answer, ConfigError):
                raise ConfigError(f"{replay.configs[0]} does not load, so it is unknown what is used.\n{answer}")
            if isinstance(answer, Answer) and answer.absent:
                raise ConfigError(next(iter(answer.absent.values())))

    def _keep_for_present_and_recorded_configs(self) -> None:
        present = sorted(map(str, [*Path("config").rglob("[!._]*.py"), *Path().glob("config.py")]))
        recorded = [(record, _Replay.of(record, record.configs)) for record in self._own_records if record.needs]
        released = [_Replay((config,), tuple(variables.items())) for config, variables in runs.released_runs()]
        answers = self._load([*(_Replay((file,)) for file in present), *(each for _, each in recorded), *released])
        loaded = {
            config
            for replay, answer in answers.items()
            if isinstance(answer, Answer)
            for config in replay.configs
            if config not in answer.absent
        }
        for file in present:
            if file not in loaded:
                cause = answers[_Replay((file,))]
                raise ConfigError(
                    f"{file} does not load, so it is unknown what is used.\n{cause}\n"
                    "Mend it, or name the configs to keep."
                )
        if not (loaded or self._own_records):
            raise BoulderError(f"found no config that says what {work_folder()} is needed for. Name the ones to keep.")
        # A config that is gone may have been renamed, so the present ones are tried with its variables.
        gone = [record for record, replay in recorded if getattr(answers[replay], "absent", None)]
        self._load(_Replay.of(record, [file]) for record in gone if _shown_variables(record) for file in present)

        for record, replay in recorded:
            run = " ".join([*_shown_variables(record), *record.configs])
            if isinstance(answers[replay], ConfigError):
                reason = f"the run `{run}` needed them, and no longer loads"
            elif record.sources_are_unchanged():
                reason = f"the run `{run}` needed them, and its code is unchanged, so an input or a setting chose them"
            elif changed := record.changed_choices():
                reason = f"the run `{run}` needed them, and read what differs now: {first_few(changed, 3)}"
            else:
                continue
            self._needs.update(record.needs)
            self._links.update(record.links)
            self._keep(record.needs, reason)

    def _load(self, replays: Iterable[_Replay]) -> dict[_Replay, Answer | ConfigError]:
        distinct = list(dict.fromkeys(replays))
        with ThreadPoolExecutor(_CONFIGS_LOADED_AT_ONCE) as pool:
            answers = dict(zip(distinct, pool.map(_Replay.load, distinct), strict=True))
        for answer in answers.values():
            if isinstance(answer, Answer):
                self._needs.update(answer.value["needs"])
                self._links.update(answer.value["links"])
                self._keep(answer.value["needs"], None)
        return answers

    # Other reasons to keep a folder

    def _keep_what_links_lead_to(self) -> None:
        """All links count but those that a recorded run made, and whose names no config uses any more."""
        given_up = {name for record in self._own_records for name in record.links} - self._links
        for kind, folder in {"alias": gs.ALIAS_DIR, "output": gs.OUTPUT_DIR}.items():
            links = [link for link in links_below(Path(folder)) if f"{kind}/{link.relative_to(folder)}" not in given_up]
            self._keep(map(Path.absolute, links), f"links under {folder}/ lead to them")

    def _keep_unfinished_jobs(self, *, only_active: bool) -> None:
        states = States()
        for real, folder in self._folders.items():
            state = states.of(folder).name
            if state in ACTIVE:
                self._keep([real], "they are queued or running, or such a job needs them")
            elif state != "finished" and not only_active and (state == "hold" or has_unfinished_task(folder)):
                self._keep([real], "they are unfinished, or an unfinished job needs them")

    def _keep_for_other_setups(self) -> None:
        setups = {record.setup_folder() for record in self._records}
        dropped = {(record.setup_folder(), need) for record in self._records for need in record.dropped}
        for record in self._records:
            if (setup := record.setup_folder()) != self._setup:
                # Only a setup that still shares this work folder can let go of its jobs by cleaning.
                can_clean = (setup / gs.WORK_DIR).resolve() == real_work_folder()
                advice = "" if can_clean else f". If it no longer does, delete {record.file(Path(gs.WORK_DIR))}"
                self._keep(record.needs, f"the setup {setup} needs them{advice}")
        # A setup that has recorded nothing still shows in the logs of the jobs that it ran.
        for real, folder in self._folders.items():
            setup_that_ran = setup_in_header(folder)
            if setup_that_ran and self._is_sharing(setup_that_ran):
                setups.add(setup_that_ran)
                if ".cleared." not in folder.name and (setup_that_ran, job_id(folder)) not in dropped:
                    self._keep([real], f"the setup {setup_that_ran} ran them")
        for setup in filter(self._is_sharing, sorted({*setups, real_work_folder().parent})):
            links = (link for name in (gs.ALIAS_DIR, gs.OUTPUT_DIR) for link in links_below(setup / name))
            self._keep(links, f"links of the setup {setup} lead to them")

    def _is_sharing(self, setup: Path) -> bool:
        """Whether that is another setup, and not one that this was moved or copied from."""
        work = setup / gs.WORK_DIR
        has_its_own = os.path.isdir(work) and work.resolve() != real_work_folder()
        return setup != self._setup and os.path.isdir(setup) and not has_its_own

    def _keep_unrecorded_jobs(self) -> None:
        recorded = {need for record in self._records for need in (*record.needs, *record.dropped)}
        unknown = [real for real, folder in self._folders.items() if job_id(folder) not in recorded]
        self._keep((real for real in unknown if ".cleared." not in real.name), "no record says which run needed them")

    def _keep(self, paths: Iterable[str | Path], reason: str | None) -> None:
        """Keeps the folders that hold the paths, and all jobs behind them: a manifest names an earlier job's audio."""
        pending = list(paths)
        while pending:
            for real in self._holders(pending.pop()):
                if real not in self._reasons or (self._reasons[real] and not reason):
                    self._reasons[real] = reason
                    pending += _inputs_of(real)

    def _holders(self, path: str | Path) -> list[Path]:
        """`path` is absolute, or relative to the work folder."""
        real = Path(os.path.realpath(Path(gs.WORK_DIR, path)))
        holders = [place for place in (real, *real.parents) if place in self._folders]
        # In a setup that was moved or copied, links still name the old place.
        return holders or [self._by_name[name] for name in real.parts if name in self._by_name]


def _inputs_of(folder: Path) -> list[Path]:
    inputs = list(links_below(folder / "input"))
    with suppress(BoulderError):  # The links remain where `info` is damaged.
        job = JobFolder(folder)
        inputs += [(each.job and job.neighbour(each.job)) or Path(each.path) for each in job.inputs]
    return inputs


def _shown_variables(record: RunRecord) -> list[str]:
    return [f"{name}={shlex.quote(text)}" for name, text in record.variables.items() if not name.startswith("SIS_")]
