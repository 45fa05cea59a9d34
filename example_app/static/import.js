// Moves the progress bar by polling the run's status link.
const bar = document.querySelector("[data-status-url]");

async function poll() {
  const response = await fetch(bar.dataset.statusUrl);
  const run = response.ok && (await response.json());
  if (!run || run.finished) return location.reload();
  if (run.progress) {
    const latest = run.messages.at(-1)?.data.name ?? "";
    bar.value = run.progress.percent;
    document.getElementById("status").textContent =
      `${run.progress.done} of ${run.progress.total}: ${latest}`;
  }
  next();
}

function next() {
  setTimeout(() => poll().catch(next), 300);
}

next();
