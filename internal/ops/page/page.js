"use strict";

// A page that cannot be refreshed stays, marked as old: its links lead to the other NameNodes.
async function refresh() {
  // Replacing the page would drop the text that is being selected.
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(8000) });
      if (!reply.ok) throw new Error(reply.statusText);
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      document.title = fresh.title;
      document.body.replaceWith(fresh.body);
    } catch {
      document.title = "No answer · SteadFS";
      document.getElementById("lost").hidden = false;
    }
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
