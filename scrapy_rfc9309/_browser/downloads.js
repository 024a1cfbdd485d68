// Delays each download of a link, and logs the function that starts it for downloads.py.
// A binding in place of the console would be a global, which a site can see.
(mark => {
  const log = console.debug, waiting = new Set();
  let starting, leaving = false, timer;

  function delay(event, href, download, source) {
    if (!/^https?:/.test(href)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    const {rel = "", referrerPolicy = ""} = source ?? {};
    const link = Object.assign(document.createElement("a"), {href, download, rel, referrerPolicy});
    // A frame that its parent has filled is often removed at once, so the parent takes over.
    if (frameElement && location.protocol === "about:") return parent.document.adoptNode(link).click();
    const entry = {link, event};
    waiting.add(entry);
    timer ||= setInterval(startIfLeaving, 1000);
    addEventListener("beforeunload", leave);
    log(mark, () => start(entry));
  }

  function start(entry) {
    if (!waiting.delete(entry)) return;
    starting = entry;
    entry.link.click();
    starting = null;
    clearInterval(timer);
    timer = waiting.size && setInterval(startIfLeaving, 1000);
  }

  // DevTools cannot reach a page that is leaving, so that page starts its downloads by itself.
  const startIfLeaving = () => leaving && start([...waiting][0]);
  const leave = () => { leaving = true; };

  globalThis.navigation?.addEventListener("navigate", event => {
    if (event.downloadRequest === null) {
      if (!event.destination.sameDocument) leave();
    } else if (starting) {
      // The page's own listeners get only this event, so it must look like the first.
      for (const name of ["userInitiated", "sourceElement"])
        Object.defineProperty(event, name, {value: starting.event[name]});
    } else {
      delay(event, event.destination.url, event.downloadRequest, event.sourceElement);
    }
  });

  // The first, empty document of a frame has no navigate events.
  if (!globalThis.navigation?.currentEntry) addEventListener("click", event => {
    const link = event.composedPath().find(each => each.matches?.(":any-link[download]"));
    if (link?.origin === origin && !event.defaultPrevented && !globalThis.navigation?.currentEntry)
      delay(event, link.href, link.download, link);
  });
})
