// Keeps the parts marked data-live up to date.
async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh.isEqualNode(part)) part.replaceWith(fresh);
  }
}

setInterval(() => document.hidden || refresh(), 1500);
