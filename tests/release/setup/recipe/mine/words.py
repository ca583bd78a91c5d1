from pathlib import Path

from recipe.workflow import Job, Task, tk


class CountWordsJob(Job):
    def __init__(self, text: tk.Path) -> None:
        self.text = text
        self.out_count = self.output_var("count")

    def tasks(self):
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 1})

    def run(self) -> None:
        self.out_count.set(len(Path(self.text).read_text().split()))
