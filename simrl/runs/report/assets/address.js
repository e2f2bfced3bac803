// The page's state is its address: `#SECTION?FILTER=VALUE&open=EPISODE`. So links, Back and a reload all work.

const address = {
  get section() {
    return location.hash.slice(1).split("?")[0];
  },
  get query() {
    return new URLSearchParams(/\?(.*)/.exec(location.hash)?.[1]);
  },
  // The address of the episodes with these changes. An empty value takes its key out.
  with(changes) {
    const query = this.query;
    for (const [name, value] of Object.entries(changes)) value ? query.set(name, value) : query.delete(name);
    return hashOf("episodes", query);
  },
  go(hash, { replace = false } = {}) {
    history[replace || hash === location.hash ? "replaceState" : "pushState"]({}, "", location.pathname + hash);
    onAddress();
  },
};

function hashOf(section, query) {
  return `#${section}${String(query) && `?${query}`}`;
}

function onAddress() {
  // A jump to another section keeps the filters.
  const filters = address.query;
  for (const link of document.querySelectorAll("nav a")) link.hash = hashOf(link.hash.slice(1).split("?")[0], filters);
  dispatchEvent(new Event("address"));
}

function goToSection() {
  const section = byId(address.section);
  if (!section) return;
  section.scrollIntoView();
  const target = section.querySelector(isNarrow() && address.query.has("open") ? "#episode" : "#list [aria-current]");
  section.tabIndex = -1;
  (target ?? section).focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const isInPlace = link.closest("#episodes");
  address.go(link.hash);
  if (!isInPlace) goToSection();
});

addEventListener("popstate", (event) => {
  onAddress();
  if (event.state === null) goToSection(); // It was typed or pasted. After Back, the browser restores the scrolling.
});

// Links to a report of release 0.1 have their filters before the `#`.
const firstHash = location.search ? hashOf(address.section || "episodes", location.search.slice(1)) : location.hash;
history.replaceState({}, "", location.pathname + firstHash);
