// The page can be read and heard without this script.

const tabs = [...document.querySelectorAll(".tabs button")];
const splits = [...document.querySelectorAll(".split")];
function showSplit(chosen) {
  splits.forEach((split, index) => (split.hidden = index !== chosen));
  tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", index === chosen));
}
tabs.forEach((tab, index) => tab.addEventListener("click", () => showSplit(index)));
document.querySelector(".tabs").hidden = tabs.length < 2;
showSplit(0);

for (const timeline of document.querySelectorAll(".timeline")) {
  const audio = timeline.closest(".example").querySelector("audio");
  const cursor = timeline.querySelector(".cursor");
  const seconds = Number(timeline.dataset.seconds);
  let stopAt = Infinity;
  function follow() {
    if (audio.currentTime >= stopAt) audio.pause();
    cursor.style.left = `${Math.min((100 * audio.currentTime) / seconds, 99.8)}%`;
    cursor.hidden = audio.paused;
    if (audio.paused) stopAt = Infinity;
    else requestAnimationFrame(follow);
  }
  audio.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    follow();
  });
  timeline.addEventListener("click", (event) => {
    const box = timeline.getBoundingClientRect();
    const { start, end } = event.target.dataset;
    audio.currentTime = start ?? (seconds * (event.clientX - box.left)) / box.width;
    stopAt = Number(end ?? Infinity);
    audio.play();
  });
}

// The links start from output/. Some programs follow the symbolic link there, and open the file in the job's folder.
const ownJob = document.querySelector("[data-report-job]")?.dataset.reportJob;
const ownFile = `${ownJob}/output/report.html`;
if (location.pathname.endsWith(`/${ownFile}`)) {
  const work = location.pathname.slice(0, -ownFile.length);
  for (const link of document.querySelectorAll("[data-below-work]")) {
    link.setAttribute("href", work + link.dataset.belowWork);
  }
}
