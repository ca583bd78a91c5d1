"""The jobs that import, estimate and measure n-gram language models."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Literal

from recipe.base.errors import ConfigError, DataError, first_few
from recipe.base.files import write_text
from recipe.base.options import Count, Natural, check_option
from recipe.speech.ngrams import NgramModel, read_arpa, write_arpa
from recipe.speech.ngrams.kneser_ney import estimate
from recipe.speech.ngrams.model import MAX_ORDER, SPECIAL_WORDS
from recipe.speech.ngrams.perplexity import measure_perplexity
from recipe.workflow import Job, Task, tk


class _NgramJob(Job):
    """Its memory and time are no part of its id."""

    def _set_up(self, mem_rqmt: float, time_rqmt: float) -> None:
        self.rqmt = {"cpu": 1, "mem": mem_rqmt, "time": time_rqmt}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash({name: value for name, value in parsed_args.items() if not name.endswith("_rqmt")})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)


class ImportArpaJob(_NgramJob):
    """Checks an ARPA file, and writes it to `out_arpa`: unpacked, without a preamble, and with <unk>.

    Args:
        file: The model.
        case: Put the words into this letter case.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours.
    """

    def __init__(
        self, file: tk.Path, *, case: Literal["upper", "lower"] | None = None, mem_rqmt: float = 4, time_rqmt: float = 4
    ) -> None:
        self.file, self.case = file, case
        self.out_arpa = self.output_path("lm.arpa")
        self._set_up(mem_rqmt, time_rqmt)

    def run(self) -> None:
        model = read_arpa(self.file.get_path())
        if self.case:
            words = [*SPECIAL_WORDS, *map(getattr(str, self.case), model.words[len(SPECIAL_WORDS) :])]
            if merged := [word for word, count in Counter(words).items() if count > 1]:
                raise DataError(f"{self.file.get_path()}: has words in several letter cases: {first_few(merged, 10)}")
            model = NgramModel(words, model.tables)
        write_arpa(model, self.out_arpa.get_path())
        print(", ".join(f"{len(table.keys):,} {order}-grams" for order, table in enumerate(model.tables, 1)))


class EstimateNgramJob(_NgramJob):
    """Estimates an interpolated modified Kneser-Ney model, as KenLM's `lmplz --discount_fallback` does.

    Args:
        text: One sentence a line, such as `CorpusToTxtJob.out_txt`.
        order: The number of words in the longest n-grams.
        prune: For each order, the count up to which its n-grams are left out. The last holds for higher orders too.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours.

    Attributes:
        out_arpa: The model.
    """

    def __init__(
        self, text: tk.Path, *, order: int, prune: Sequence[int] = (), mem_rqmt: float = 4, time_rqmt: float = 4
    ) -> None:
        self.text = text
        self.order, self.prune = check_option("order", order, Count), check_option("prune", prune, list[Natural])
        if self.order > MAX_ORDER:
            raise ConfigError(f"order must be at most {MAX_ORDER}, not {order}")
        if len(self.prune) > self.order or self.prune != sorted(self.prune):
            raise ConfigError(f"prune must be at most {order} counts that don't decrease, such as [0, 1], not {prune}")
        self.out_arpa = self.output_path("lm.arpa")
        self._set_up(mem_rqmt, time_rqmt)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        prune = check_option("prune", parsed_args["prune"], list[Natural]) or [0]
        while len(prune) > 1 and prune[-1] == prune[-2]:
            prune = prune[:-1]
        return super().hash(
            {**parsed_args, "order": check_option("order", parsed_args["order"], Count), "prune": prune}
        )

    def run(self) -> None:
        write_arpa(estimate(self.text.get_path(), self.order, self.prune), self.out_arpa.get_path())


class NgramPerplexityJob(_NgramJob):
    """Measures an n-gram model's perplexity.

    Args:
        arpa: The model.
        text: One sentence a line.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours.

    Attributes:
        out_perplexity: Over all words and sentence ends. An unknown word has the probability of <unk>.
        out_details: A JSON file with that, the perplexity without unknown words, and the counts.
    """

    def __init__(self, arpa: tk.Path, text: tk.Path, *, mem_rqmt: float = 4, time_rqmt: float = 4) -> None:
        self.arpa, self.text = arpa, text
        self.out_perplexity = self.output_var("perplexity")
        self.out_details = self.output_path("perplexity.json")
        self._set_up(mem_rqmt, time_rqmt)

    def run(self) -> None:
        result = measure_perplexity(read_arpa(self.arpa.get_path()), self.text.get_path())
        write_text(self.out_details.get_path(), json.dumps(asdict(result), indent=2) + "\n")
        self.out_perplexity.set(result.perplexity)
